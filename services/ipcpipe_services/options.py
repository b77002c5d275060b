"""Parsers and declarations for the command line's options."""

import math
import re
from typing import Annotated, Any

import typer

from .packets.framing import Framing, GnuRadio, parse_counter
from .packets.vita49 import Vita49
from .samples import MAX_CHANNELS, SampleFormat
from .sources.base import PACKED_CI12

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


def _number(text: Any) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def parse_positive(text: Any) -> float:
    if not 0 < _number(text) < math.inf:
        raise typer.BadParameter(f"{text!r} is not a number above 0, such as 0.5 or 2.4e6.")
    return float(text)


def parse_seconds(text: Any) -> float:
    if not _number(text) >= 0:
        raise typer.BadParameter(f"{text!r} is not a number of seconds, such as 0 or 2.5.")
    return float(text)


def parse_framing(text: Any) -> Framing:
    name, _, settings = str(text).strip().lower().partition(":")
    plain = {"raw": Framing, "gnuradio": GnuRadio, "vita49": Vita49}
    if name in plain and not settings:
        return plain[name]()
    try:
        if name != "counter":
            raise ValueError(
                f"{text!r} is not a framing. Use raw, counter:..., gnuradio or vita49."
            )
        return parse_counter(settings)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def parse_format(text: Any) -> SampleFormat:
    try:
        return PACKED_CI12 if text == "ci12" else SampleFormat.parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def parse_device(text: Any) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", text):
        raise typer.BadParameter(f"{text!r} is not a device. Use auto, cpu, cuda or cuda:N.")
    return str(text)


def size(text: str) -> Any:
    return typer.Option(parser=parse_size, metavar="BYTES", help=text)


def seconds(text: str) -> Any:
    return typer.Option(parser=parse_seconds, metavar="SECONDS", help=text)


def positive(metavar: str, text: str) -> Any:
    return typer.Option(parser=parse_positive, metavar=metavar, help=text)


Ring = Annotated[str, typer.Argument(metavar="RING", help="The ring's name.")]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as one line of JSON.")]
Device = Annotated[
    str,
    typer.Option(
        "--device", parser=parse_device, metavar="DEVICE", help="auto, cpu, cuda or cuda:N."
    ),
]
Slots = Annotated[
    int | None, typer.Option(min=1, max=1024, help="The ring's depth. By default, to suit.")
]
Format = Annotated[
    SampleFormat | None,
    typer.Option(parser=parse_format, metavar="DATATYPE", help="Such as cu8, ci16_le or cf32_le."),
]
Channels = Annotated[int | None, typer.Option(min=1, max=MAX_CHANNELS, help="Interleaved.")]
SampleRate = Annotated[float | None, positive("HZ", "Rows per second.")]
FramingOption = Annotated[
    Framing | None,
    typer.Option(
        "--framing",
        parser=parse_framing,
        metavar="FRAMING",
        help="raw, gnuradio, vita49 or counter:header=H,offset=O,type=T[,step=S].",
    ),
]
