"""Parsers and declarations for the command line's options."""

import math
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import ipcpipe

MAX_READERS = 64
MAX_SLOTS = 1024
_SIZE = re.compile(r"([0-9][0-9_]*\.?[0-9]*(?:e\+?[0-9]{1,2})?) ?(?:([kmg])(i?))?b?", re.IGNORECASE)


def parse_size(text: Any) -> int:
    match = _SIZE.fullmatch(str(text).strip())
    if match is not None:
        number, prefix, binary = match.groups()
        power = " kmg".index((prefix or " ").lower())
        size = float(number.replace("_", "")) * (1024 if binary else 1000) ** power
        if 1 <= size < 2**62:
            return int(size)
    raise typer.BadParameter(f"{text!r} is not a size. Write it like 65536, 1e6, 500MB or 16MiB.")


def number(text: Any) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def parse_positive(text: Any) -> float:
    if not 0 < number(text) < math.inf:
        raise typer.BadParameter(f"{text!r} is not a number above 0, such as 0.5 or 2.4e6.")
    return float(text)


def parse_seconds(text: Any) -> float:
    if not number(text) >= 0:
        raise typer.BadParameter(f"{text!r} is not a number of seconds, such as 0 or 2.5.")
    return float(text)


def parse_device(text: Any) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", text):
        raise typer.BadParameter(f"{text!r} is not a device. Use auto, cpu, cuda or cuda:N.")
    return str(text)


def _parse_ring(text: str) -> str:
    try:
        ipcpipe.status(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    except ipcpipe.RingError:
        pass  # The name is good, and the command will say what is wrong with the ring.
    return text


def size(text: str) -> Any:
    return typer.Option(parser=parse_size, metavar="BYTES", help=text)


def seconds(text: str) -> Any:
    return typer.Option(parser=parse_seconds, metavar="SECONDS", help=text)


def positive(metavar: str, text: str) -> Any:
    return typer.Option(parser=parse_positive, metavar=metavar, help=text)


Ring = Annotated[str, typer.Argument(metavar="RING", help="The ring's name.")]
NamedRing = Annotated[
    str, typer.Argument(metavar="RING", parser=_parse_ring, help="The ring's name.")
]
Keys = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A bridge: the folder from `ipcpipe keygen`.")
]
TrustedNetwork = Annotated[
    bool, typer.Option("--trusted-network", help="Serve other hosts with no keys.")
]
AnyRing = Annotated[
    str | None, typer.Argument(metavar="[RING]", parser=_parse_ring, help="By default, every ring.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as one line of JSON.")]
Device = Annotated[
    str,
    typer.Option(
        "--device", parser=parse_device, metavar="DEVICE", help="auto, cpu, cuda or cuda:N."
    ),
]
EveryDevice = Annotated[
    str | None,
    typer.Option("--device", parser=parse_device, metavar="DEVICE", help="In place of the file's."),
]
PipelineFile = Annotated[Path, typer.Argument(metavar="FILE", help="The pipeline, in TOML.")]
Slots = Annotated[
    int | None, typer.Option(min=1, max=MAX_SLOTS, help="The ring's depth. By default, to suit.")
]
