"""The files that a host reads and writes, which are on a volume that outlives its pod."""

import posixpath
from pathlib import Path, PurePosixPath

from ...formats.template import Template
from ...outcome import BadUsage
from ...sources import is_live
from ...sources.generator import names_a_generator
from ...sources.producer import SourceRequest
from ...stages.plans import StageRequest
from ..checks import refuse_standard_streams
from ..pipeline import NodeSpec, Pipeline

DATA = "/data"


def uses_files(pipeline: Pipeline, node: NodeSpec) -> bool:
    """A stage of the user's own that nothing reads must put its results somewhere."""
    is_own = isinstance(node.request, StageRequest) and not node.request.is_built_in
    return _path_of(node) is not None or (is_own and not pipeline.readers_of(node.name))


def check_files(pipeline: Pipeline, *, is_restarted: bool) -> None:
    for node in pipeline.nodes.values():
        refuse_standard_streams(node, "a pod")
        if (path := _path_of(node)) is None:
            continue
        if not _in_the_pod(path).is_relative_to(DATA):
            raise BadUsage(
                f"node {node.name!r} uses {path}, which is not on its pod's volume. Give a "
                f"relative path, or one in {DATA}."
            )
        if is_restarted and isinstance(node.request, StageRequest):
            _check_it_can_start_again(node.name, node.request, Path(path))


def check_shared_volumes(pipeline: Pipeline, claims: dict[str | None, str | None]) -> None:
    """`claims` is by host. Hosts with volumes of their own may give their outputs one name."""
    writers: dict[tuple[str | None, PurePosixPath], NodeSpec] = {}
    for node in pipeline.nodes.values():
        if not node.inputs or (path := _path_of(node)) is None:
            continue
        first = writers.setdefault((claims[node.host], _in_the_pod(path)), node)
        if first is not node:
            raise BadUsage(
                f"nodes {first.name!r} and {node.name!r} both write {path} on the claim "
                f"{claims[node.host]}. Give each an output of its own."
            )


def _in_the_pod(path: str) -> PurePosixPath:
    return PurePosixPath(posixpath.normpath(posixpath.join(DATA, path)))


def _check_it_can_start_again(name: str, request: StageRequest, output: Path) -> None:
    """Each start of a container is a new run, which finds the last one's files."""
    why = f"node {name!r}: its pod is started again whenever it ends, and"
    if request.stage == "spectrum" and not request.flags.get("overwrite"):
        raise BadUsage(f"{why} would find that {output} exists. Add overwrite = true.")
    if request.stage in ("record", "dump") and not Template(output).varies:
        fate = "overwrite" if request.flags.get("overwrite") else "be stopped by the existing"
        raise BadUsage(
            f"{why} would {fate} {output}. Put {{time}} or {{index}} in the name, as in "
            f"{output.with_stem(output.stem + '_{time}')}."
        )


def _path_of(node: NodeSpec) -> str | None:
    request = node.request
    if isinstance(request, SourceRequest):
        return None if is_live(request.source) or names_a_generator(request.source) else node.what
    output = request.flags.get("output") if isinstance(request, StageRequest) else None
    return None if output is None else str(output)
