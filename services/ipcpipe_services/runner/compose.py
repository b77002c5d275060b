"""A pipeline as a compose file, in which Docker does the supervisor's job."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from ..stages.plans import StageRequest
from .checks import refuse_standard_streams
from .devices import device_of
from .pipeline import NodeSpec, Pipeline, Unit

_LEDGER = "/dev/shm/ipcpipe-ledger"  # It lasts as long as the anchor, and so does the run.
_HEADING = """\
# Written by `ipcpipe export compose`. Change the pipeline file, and export it again.
# The image must have ipcpipe and all that the stages import. IMAGE, SHM_SIZE and GPU can be set.
"""


def compose_file(pipeline: Pipeline, device: str | None) -> str:
    """It is for one machine, so a file's hosts all run there, with no bridge between them."""
    for node in pipeline.nodes.values():
        refuse_standard_streams(node, "a service")
    anchor = "anchor"
    while anchor in pipeline.processes:
        anchor += "_"
    # It lends its namespaces and does nothing else, because its exit kills all the others.
    services = {
        anchor: _container()
        | {"command": ["sleep", "infinity"], "init": True, "restart": "unless-stopped"}
        | {"ipc": "shareable", "shm_size": "${SHM_SIZE:-1g}", "network_mode": "none"}
    }
    for name in pipeline.processes:
        services[name] = _service(pipeline, name, anchor, device)
    words = f"{pipeline.path.parent.name}-{pipeline.path.stem}".lower()
    project = re.sub("[^a-z0-9]+", "-", words).strip("-") or "pipeline"
    return _HEADING + yaml.safe_dump({"name": project, "services": services}, sort_keys=False)


def _container() -> dict[str, Any]:
    return {
        "image": "${IMAGE:-ipcpipe:local}",
        "pull_policy": "never",  # A registry's image of this name would be a stranger's.
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges:true"],
        "logging": {"driver": "json-file", "options": {"max-size": "10m", "max-file": "3"}},
    }


def _service(pipeline: Pipeline, name: str, anchor: str, device: str | None) -> dict[str, Any]:
    units = pipeline.processes[name]
    command = ["ipcpipe", "run", _literal(pipeline.path), "--process", name, "--ledger", _LEDGER]
    command += [] if device is None else ["--device", device]
    needs = {anchor: {"condition": "service_started", "restart": True}}
    if _has_a_source(units):  # So that it is stopped first, and the others drain.
        others = [key for key, each in pipeline.processes.items() if not _has_a_source(each)]
        needs |= {other: {"condition": "service_started"} for other in others}
    service = _container() | {
        "command": command,
        "restart": "on-failure",
        "stop_grace_period": "30s",
        "ipc": f"service:{anchor}",
        "pid": f"service:{anchor}",
        "depends_on": needs,
        "user": f"{os.getuid()}:{os.getgid()}",  # Whose the pipeline's folder is.
        "environment": {"HOME": "/tmp", "PYTHONUNBUFFERED": "1"},
        "volumes": [
            {"type": "bind", "source": _literal(each), "target": _literal(each)}
            for each in _folders(pipeline, units)
        ],
        "healthcheck": {"test": ["CMD", *command, "--health"], "interval": "10s", "timeout": "10s"}
        | {"retries": 3, "start_period": "60s"},
    }
    if any("://" in unit.node.what for unit in units):  # The file's addresses are the host's.
        service["network_mode"] = "host"
    if any(_uses_a_gpu(pipeline, unit.node) for unit in units):
        gpu = {"driver": "nvidia", "device_ids": ["${GPU:-0}"], "capabilities": ["gpu"]}
        service["deploy"] = {"resources": {"reservations": {"devices": [gpu]}}}
    return service


def _has_a_source(units: list[Unit]) -> bool:
    return any(not unit.node.inputs for unit in units)


def _literal(path: Path) -> str:
    return str(path).replace("$", "$$")


def _folders(pipeline: Pipeline, units: list[Unit]) -> list[Path]:
    """Each is where it is on the host, so the file's paths mean the same."""
    folders = [pipeline.path.parent]
    for node in (unit.node for unit in units):
        request = node.request
        path = request.flags.get("output") if isinstance(request, StageRequest) else node.what
        if path is not None and "://" not in str(path):
            folder = Path(os.path.normpath(pipeline.path.parent / path)).parent
            if not any(folder.is_relative_to(each) for each in folders):
                folders.append(folder)
    return folders


def _uses_a_gpu(pipeline: Pipeline, node: NodeSpec) -> bool:
    device = device_of(pipeline, node)
    return os.path.exists("/dev/nvidiactl") if device == "auto" else device != "cpu"
