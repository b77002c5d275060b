"""What only importing a pipeline's code and opening its files can tell, and its graph."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Group, RenderableType
from rich.text import Text
from rich.tree import Tree

from ..engine.plan import Plan
from ..net.bridge import is_a_far_ring, require_zeromq
from ..net.bridge.requests import ServeRequest
from ..options import Options
from ..outcome import BadUsage, Failure, Outcome, describe
from ..sources import open_source
from ..sources.generator import load_generator, names_a_generator
from ..sources.producer import SourceRequest
from ..stages import check_settings, find_stage
from ..stages.plans import StageRequest, make_plan
from ..stopping import Stop
from ..terminal import printable
from .file import in_file_terms
from .pipeline import NodeSpec, Pipeline


def check_code(pipeline: Pipeline) -> None:
    """For a pipeline that will run elsewhere or later, where its files and sockets will be."""
    for node in pipeline.nodes.values():
        request = node.request
        with _naming(node):
            if isinstance(request, SourceRequest):
                if names_a_generator(request.source):
                    _check_source(request)
            elif isinstance(request, ServeRequest):
                continue
            elif request.is_a_known_sink and not node.workers:
                check_settings(node.what, find_stage(node.what), request.flags, request.settings)
            else:
                _check_stage(node, request)


def refuse_standard_streams(node: NodeSpec, runs_in: str) -> None:
    if node.what in ("-", "cat"):
        raise BadUsage(
            f"node {node.name!r} uses a standard stream, which {runs_in} does not have. Use a "
            "file or a socket, or `ipcpipe run`."
        )


def check(pipeline: Pipeline) -> Outcome:
    """It makes each stage, but calls no generator and waits for no sender."""
    os.chdir(pipeline.path.parent)
    for node in pipeline.nodes.values():
        with _naming(node):
            if isinstance(node.request, SourceRequest):
                _check_source(node.request)
            elif isinstance(node.request, ServeRequest):
                _check_server(node.request)
            elif node.what != "cat":  # It would check this process's standard output.
                _check_stage(node, node.request)
            elif node.workers:
                raise BadUsage("stage cat keeps state between blocks. Leave out workers.")
    summary = {
        name: {"inputs": node.inputs, "runs": node.what, "process": node.process}
        | {"workers": node.workers or 1}
        | ({} if node.host is None else {"host": node.host})
        for name, node in pipeline.nodes.items()
    }
    return Outcome({"nodes": summary}, view=graph(pipeline))


@contextmanager
def _naming(node: NodeSpec) -> Iterator[None]:
    try:
        yield
    except (Failure, OSError) as error:
        raise BadUsage(f"node {node.name!r}: {in_file_terms(describe(error))}") from None


def _check_source(request: SourceRequest) -> None:
    spec, options, stop = request.source, Options(**request.options), Stop()
    if names_a_generator(spec):
        load_generator(spec, options)
    elif is_a_far_ring(spec):
        require_zeromq()
        from ..sources.far_ring import check_subscription

        check_subscription(spec, options, request.ring_options)
    elif spec != "-" and (os.path.isfile(spec) or not os.path.exists(spec)):  # Not a named pipe.
        if "://" in spec:
            stop.request()
        with suppress(InterruptedError):
            open_source(spec, options, stop).close()


def _check_server(request: ServeRequest) -> None:
    require_zeromq()
    from ..net.bridge.listener import Unguarded, check_listening

    try:
        check_listening(request)
    except Unguarded:
        raise BadUsage(
            f"other hosts can reach {request.address}. Make keys with `ipcpipe keygen keys`, and "
            'under [bridges] write keys = "keys". Or write trusted_network = true there, to let '
            "anyone on that network read the ring."
        ) from None


def _check_stage(node: NodeSpec, request: StageRequest) -> None:
    plan = make_plan(request)
    if plan.seat.lookahead and (plan.seat.lossy or plan.seat.latest):
        raise BadUsage("a lossy reader may never get the next block. Drop that, or lookahead.")
    if node.workers:
        _check_it_can_be_shared(plan)


def _check_it_can_be_shared(plan: Plan) -> None:
    if not plan.stage.stateless:
        raise BadUsage(
            f"stage {plan.name} may keep state between blocks, so it cannot have workers. Leave "
            "that out, or give its class stateless = True if no result depends on an earlier block."
        )
    if plan.seat.lookahead:
        raise BadUsage("a stage with lookahead cannot have workers. Leave one of them out.")
    if plan.seat.lossy or plan.seat.latest:
        raise BadUsage("workers share every block, and a lossy reader skips some. Drop one.")


def graph(pipeline: Pipeline) -> RenderableType:
    trees: dict[str, Tree] = {}
    for name, node in pipeline.nodes.items():
        notes = [f"triggers from {each}" for each in node.inputs[1:]]
        notes += [f"{node.workers} workers"] * bool(node.workers)
        notes += [f"process {node.process}"] * (node.process not in (name, f"{name}.subscribe"))
        notes += [f"host {node.host}"] * (node.host is not None)
        label = Text.assemble((name, "bold"), printable(f"  {node.what}"))
        label.append(f"  ({', '.join(notes)})" if notes else "", "dim")
        trees[name] = trees[node.inputs[0]].add(label) if node.inputs else Tree(label)
    return Group(*(trees[name] for name, node in pipeline.nodes.items() if not node.inputs))
