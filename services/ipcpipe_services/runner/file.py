"""Reading a pipeline file. A node's keys are a command's options, and get that command's checks."""

import datetime
import json
import os
import re
import tomllib
from collections import Counter
from dataclasses import replace
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Protocol

from ..net.bridge.requests import ServeRequest
from ..outcome import BadUsage
from ..sources.producer import SourceRequest
from ..stages.plans import StageRequest
from ..user_code import nearest
from .host_tables import place, read_bridges, read_hosts
from .hosts import check_hosts
from .pipeline import NAME, NodeSpec, Pipeline

MAX_FILE_BYTES = 1 << 20
MAX_NODES, MAX_WORKERS, MAX_PROCESSES = 256, 48, 256
_SEATS = 64
_SET_BY_THE_RUN = ("to", "group", "reconnect", "timeout", "json", "clean_stdout")


class Commands(Protocol):
    """`produce` and `consume`, as parsers."""

    def options_of(self, command: str) -> dict[str, str]:
        """Each name, and whether it is a "flag", may be "repeated", or takes one "value"."""

    def source(self, arguments: list[str], settings: dict[str, Any]) -> SourceRequest: ...
    def stage(self, arguments: list[str], settings: dict[str, Any]) -> StageRequest: ...


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise BadUsage(f"{path} is over {MAX_FILE_BYTES:,} bytes, so it is no pipeline file.")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise BadUsage(f"cannot read {path}: {error.strerror}. Name a pipeline file.") from None
    except UnicodeError:
        raise BadUsage(f"{path} is not UTF-8 text, as TOML must be. Save it as that.") from None


def parse(path: Path, text: str, commands: Commands, device: str | None) -> Pipeline:
    """`device` takes the place of every source's, and of every stage's that names one."""
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadUsage(f"{path} is not TOML: {error}.") from None
    for key in document.keys() - {"nodes", "hosts", "bridges"}:
        raise BadUsage(f"{path} has an unknown key {key!r}. Put each node in a [nodes.NAME] table.")
    tables = document.get("nodes")
    if not isinstance(tables, dict) or not 0 < len(tables) <= MAX_NODES:
        raise BadUsage(f"{path} needs 1 to {MAX_NODES} nodes, each in a [nodes.NAME] table.")
    nodes = {}
    for name, table in tables.items():
        try:
            nodes[name] = _node(name, table, commands, device)
        except BadUsage as error:
            raise BadUsage(f"node {name!r}: {in_file_terms(str(error))}") from None
    hosts = read_hosts(document.get("hosts", {}))
    bridges = read_bridges(document.get("bridges", {}), path.absolute().parent)
    pipeline = Pipeline(path.absolute(), text, place(_in_order(nodes), hosts), hosts, bridges)
    check_hosts(pipeline)
    return pipeline


def in_file_terms(message: str) -> str:
    """`--sample-rate` is `sample_rate` here."""
    message = re.sub(r"--set (\S+)=VALUE, or `set`", r"set = { \1 = ... }", message)
    return re.sub(r"(?<![\w-])--([a-z][a-z-]*)", lambda flag: flag[1].replace("-", "_"), message)


def _node(name: str, table: Any, commands: Commands, device: str | None) -> NodeSpec:
    if not NAME.fullmatch(name):
        raise BadUsage("a name is 1 to 64 ASCII letters, digits, '_' and '-'. Rename it.")
    if not isinstance(table, dict):
        raise BadUsage(f"it is not a table. Write [nodes.{name}], and its keys under that.")
    keys = {key.replace("-", "_"): value for key, value in table.items()}
    if len(keys) < len(table):
        raise BadUsage("it has one key twice, with '-' and with '_'. Keep one.")
    is_source = "source" in keys and "stage" not in keys
    options = commands.options_of("produce" if is_source else "consume")
    _check_keys(keys, options, commands, is_source)
    process, workers = keys.pop("process", name), keys.pop("workers", 1)
    if not (isinstance(process, str) and NAME.fullmatch(process)):
        raise BadUsage(f"process is {process!r}. Give a name, as you would a node.")
    if type(workers) is not int or not 1 <= workers <= MAX_WORKERS:
        raise BadUsage(f"workers is {workers!r}. Give a whole number from 1 to {MAX_WORKERS}.")
    host, settings = keys.pop("host", None), keys.pop("set", {})
    if not isinstance(host, str | None):
        raise BadUsage(f"host is {host!r}. Give one name from [hosts], in quotes.")
    if not isinstance(settings, dict):
        raise BadUsage("set is not a table. Write it like set = { gain = 2.0 }.")
    for key in ("source", "output", "keys"):  # No shell has done it.
        if isinstance(keys.get(key), str):
            keys[key] = os.path.expanduser(keys[key])
    if device is not None and (is_source or keys.get("device", "cpu") != "cpu"):
        keys["device"] = device
    if is_source:
        source = commands.source([*_flags(keys, options), name], settings)
        return NodeSpec(name, process, source, host=host)
    ring, stage = keys.pop("input"), keys.pop("stage")
    if not (isinstance(ring, str) and isinstance(stage, str)):
        raise BadUsage("input and stage each take one name, in quotes.")
    flags = _flags({"label": name, "grace": 60} | keys, options)
    request = commands.stage([*flags, "--", ring, stage], settings)
    if not request.is_a_known_sink:
        request = replace(request, to=name, readers=request.readers or 0)
    return NodeSpec(name, process, request, workers if workers > 1 else 0, host)


def _check_keys(
    keys: dict[str, Any], options: dict[str, str], commands: Commands, is_source: bool
) -> None:
    own = ["process", "host", *(["group"] if is_source else ["input", "stage", "workers"])]
    known = [*own, *(each for each in options if each not in _SET_BY_THE_RUN)]
    if "source" in keys and "stage" in keys:
        raise BadUsage("it has both a source and a stage. Give each a node of its own.")
    if not is_source and "stage" not in keys:
        known += commands.options_of("produce")
    for key in (each for each in keys if each not in known):
        if key in options:
            raise BadUsage(f"the run itself sets {key}. Leave it out.")
        kind = "source" if is_source else "stage" if "stage" in keys else "node"
        remedy = f"If it is a setting of your own code, write set = {{ {key} = ... }}."
        if close := get_close_matches(key, known, 1):
            remedy = f"Did you mean {close[0]}? {remedy}"
        raise BadUsage(f"a {kind} has no key {key!r}. {remedy}")
    if not is_source and not {"input", "stage"} <= keys.keys():
        raise BadUsage("it needs a source, or else an input and a stage.")


def _flags(keys: dict[str, Any], options: dict[str, str]) -> list[str]:
    flags = []
    for key, value in keys.items():
        flag, kind = f"--{key.replace('_', '-')}", options[key]
        if (kind == "flag") != isinstance(value, bool):
            raise BadUsage(f"{key} takes {'only' if kind == 'flag' else 'no'} true or false.")
        if kind == "flag":
            flags += [flag] * value
        elif kind == "repeated" and isinstance(value, dict):
            flags += [f"{flag}={k}={json.dumps(v, default=_as_text)}" for k, v in value.items()]
        elif kind == "repeated" and isinstance(value, list):
            flags += [f"{flag}={_as_text(each)}" for each in value]
        elif isinstance(value, dict) or (isinstance(value, list) and key not in ("shape", "cpus")):
            raise BadUsage(f"{key} takes one value, not {value!r}.")
        else:
            flags.append(f"{flag}={_as_text(value)}")
    return flags


def _as_text(value: Any) -> str:
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)


def _in_order(nodes: dict[str, NodeSpec]) -> dict[str, NodeSpec]:
    for node in nodes.values():
        for ring in node.inputs:
            if ring not in nodes:
                others = [name for name in nodes if name != node.name]
                remedy = nearest(ring, others) if others else "Add a source of that name."
                raise BadUsage(f"node {node.name!r} reads {ring!r}, which is no node. {remedy}")
            request = nodes[ring].request
            if isinstance(request, StageRequest) and request.to is None:
                remedy = f"Have it read {request.seat.ring!r}."
                if ring != node.inputs[0]:
                    remedy = "Give triggers the node that detects them."
                raise BadUsage(
                    f"node {node.name!r} reads {ring!r}, but stage {request.stage} is a sink and "
                    f"writes no ring. {remedy}"
                )
    try:
        order = list(
            TopologicalSorter({n: each.inputs for n, each in nodes.items()}).static_order()
        )
    except CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise BadUsage(f"the nodes form a cycle: {cycle}. Have one read a source.") from None
    return {name: nodes[name] for name in order}


def _seats_for(reader: NodeSpec) -> int:
    """A group has a seat, and so has each of its members."""
    if isinstance(reader.request, ServeRequest):
        return 2 * len(reader.request.hosts)
    return 2 + (reader.workers and reader.workers + 1)


def check_it_fits_one_host(pipeline: Pipeline) -> None:
    nodes = pipeline.nodes.values()
    if len(pipeline.processes) > MAX_PROCESSES:
        raise BadUsage(f"it needs over {MAX_PROCESSES} processes. Use fewer workers, or `process`.")
    for name in pipeline.nodes:
        seats = sum(map(_seats_for, pipeline.readers_of(name)))
        if seats > _SEATS:
            raise BadUsage(
                f"the readers of {name!r} need {seats} of its {_SEATS} seats: two for a node or a "
                "host, and one more for its workers and for each of them. Use fewer."
            )
    for what, stream in (("-", "input"), ("cat", "output")):
        if sum(node.what == what for node in nodes) > 1:
            raise BadUsage(f"two nodes use standard {stream}. Keep one.")
    for node in (each for each in nodes if each.what == "cat"):
        if len(pipeline.processes[node.process]) > 1:
            raise BadUsage(f"node {node.name!r} needs standard output to itself. Drop its process.")
    outputs = Counter(
        Path(pipeline.path.parent, output).resolve()
        for node in nodes
        if isinstance(node.request, StageRequest) and (output := node.request.flags.get("output"))
    )
    for output in (each for each in outputs if outputs[each] > 1):
        raise BadUsage(f"two nodes write {output}. Give each an output of its own.")
