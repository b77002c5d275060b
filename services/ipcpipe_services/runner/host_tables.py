"""Reading a pipeline file's [hosts] and [bridges], and placing each node."""

import ipaddress
import os
import re
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from ..net.bridge.requests import MOST_RESUME_SECONDS
from ..outcome import BadUsage
from ..user_code import nearest
from .pipeline import NAME, Bridges, Host, NodeSpec

MAX_HOSTS = 256
_ADDRESS = re.compile(r"(?:([A-Za-z0-9_.-]{1,253})|\[([0-9A-Fa-f:.]+)\])(?::([0-9]{1,5}))?")


def read_hosts(table: Any) -> dict[str, Host]:
    if not isinstance(table, dict) or len(table) > MAX_HOSTS:
        raise BadUsage(f'[hosts] is a table of up to {MAX_HOSTS} lines like a = "10.0.0.1".')
    return {name: _host(name, value) for name, value in table.items()}


def read_bridges(table: Any, folder: Path) -> Bridges:
    known = [field.name for field in fields(Bridges)]
    if not isinstance(table, dict):
        raise BadUsage(f"[bridges] is a table, which may have {', '.join(known)}.")
    given = {key.replace("-", "_"): value for key, value in table.items()}
    for key, value in given.items():
        if key not in known:
            raise BadUsage(f"[bridges] has no key {key!r}. {nearest(key, known)}")
        is_number = type(value) in (int, float) and value > 0
        is_good, wanted = {
            "keys": (isinstance(value, str), "the folder that `ipcpipe keygen` wrote, in quotes"),
            "trusted_network": (isinstance(value, bool), "true or false"),
            "resume_seconds": (
                is_number and value <= MOST_RESUME_SECONDS,
                f"seconds above 0, and at most {MOST_RESUME_SECONDS:g}",
            ),
            "connect_timeout": (is_number, "seconds above 0"),
        }[key]
        if not is_good:
            raise BadUsage(f"in [bridges], {key} is {value!r}. Give {wanted}.")
    if "keys" in given:
        given["keys"] = folder / os.path.expanduser(given["keys"])
    return Bridges(**given)


def place(nodes: dict[str, NodeSpec], hosts: dict[str, Host]) -> dict[str, NodeSpec]:
    """Each node comes after its input, and with no host of its own goes where that is."""
    placed: dict[str, NodeSpec] = {}
    for name, node in nodes.items():
        if node.host is not None and node.host not in hosts:
            remedy = f'Add a [hosts] table with a line like {node.host} = "10.0.0.1".'
            raise BadUsage(
                f"node {name!r} is on host {node.host!r}, which [hosts] lacks. "
                + (nearest(node.host, list(hosts)) if hosts else remedy)
            )
        if node.host is None and hosts and not node.inputs:
            raise BadUsage(
                f'node {name!r} is a source. Give it a host, like host = "{min(hosts)}".'
            )
        is_placed = node.host is not None or not node.inputs
        placed[name] = node if is_placed else replace(node, host=placed[node.inputs[0]].host)
    return placed


def _host(name: str, value: Any) -> Host:
    if not NAME.fullmatch(name):
        raise BadUsage(f"host {name!r}: a name is 1 to 64 ASCII letters, digits, '_' and '-'.")
    if isinstance(value, dict) and value.keys() == {"address"}:
        value = value["address"]
    if isinstance(value, str):
        with suppress(ValueError):
            return Host(str(ipaddress.ip_address(value)), None)
        if (match := _ADDRESS.fullmatch(value)) and 0 < int(match[3] or 1) < 65536:
            return Host(match[1] or match[2], int(match[3]) if match[3] else None)
    raise BadUsage(
        f'host {name!r} is {value!r}. Write its name or address, like {name} = "10.0.0.1", or with '
        f'its first port, like {name} = "10.0.0.1:7460".'
    )
