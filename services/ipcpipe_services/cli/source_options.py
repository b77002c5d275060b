"""The options that `produce` and `send` share: which source, and what its samples are."""

import re
from typing import Annotated, Any

import typer

from ..outcome import BadUsage
from ..samples import MAX_CHANNELS
from ..timestamps import parse_time
from ..user_code import json_or_text
from . import options

_OWN_OPTION = {
    "datatype": "--format",
    "channels": "--channels",
    "sample_rate": "--sample-rate",
    "frequency": "--frequency",
}
_MAX_HERTZ = 1e12


def _by_lines(context: typer.Context, option: typer.CallbackParam, values: Any) -> Any:
    """A variable would be split at its spaces, which a file's name or a value may hold."""
    origin = context.get_parameter_source(option.name or "")
    if origin is not None and origin.name == "ENVIRONMENT":
        return str(option.resolve_envvar_value(context)).strip("\n").split("\n")
    return values


def one_source(sources: list[str]) -> str:
    """Several UDP addresses are one source."""
    if len(sources) > 1 and not all(each.startswith("udp://") for each in sources):
        raise BadUsage(
            f"--source was given {len(sources)} times, and only UDP addresses can share a ring. "
            "Run a command for each."
        )
    return " ".join(sources)


def _parse_frequency(text: Any) -> float:
    if not abs(options.number(text)) <= _MAX_HERTZ:
        raise typer.BadParameter(f"{text!r} is not hertz up to 1e12, such as 433.92e6.")
    return float(text)


def start_time_of(text: str | None) -> int | str | None:
    if text is None or text == "now":
        return text
    try:
        time_ns = parse_time(text)
    except ValueError:
        time_ns = None
    if time_ns is None or not re.search(r"[T ]\d.*(Z|[+-]\d\d(:?\d\d)?)$", text.strip().upper()):
        raise BadUsage(
            f"--start-time {text!r} is not a time with its zone, from 1678 to 2262. Write it like "
            "2024-05-06T07:08:09.5Z for UTC, 2024-05-06T09:08:09.5+02:00, or now."
        )
    return time_ns


def metadata_of(items: list[str] | None) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for item in items or []:
        key, equals, text = item.partition("=")
        if not key or not equals or key in metadata:
            raise BadUsage(f"--metadata {item!r} is not KEY=VALUE with a key of its own.")
        if key in _OWN_OPTION:
            raise BadUsage(f"--metadata cannot set {key}. Give {_OWN_OPTION[key]} instead.")
        metadata[key] = json_or_text(text)
    return metadata


def source(text: str) -> Any:
    return typer.Option("--source", metavar="SOURCE", callback=_by_lines, help=text)


Format = Annotated[
    str | None, typer.Option(metavar="DATATYPE", help="Such as cu8, ci16_le or cf32_le.")
]
Channels = Annotated[int | None, typer.Option(min=1, max=MAX_CHANNELS, help="Interleaved.")]
SampleRate = Annotated[float | None, options.positive("HZ", "Rows per second.")]
Frequency = Annotated[
    float | None,
    typer.Option(parser=_parse_frequency, metavar="HZ", help="The centre, at the first row."),
]
StartTime = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Of the first row: 2024-05-06T07:08:09Z, or now."),
]
Metadata = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", callback=_by_lines, help="For the ring. Repeat it for more."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", callback=_by_lines, help="For your own code. Repeat it."
    ),
]
FileFormat = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="By default a file's own bytes tell. raw forces raw."),
]
Framing = Annotated[
    str | None,
    typer.Option(
        metavar="NAME[:KEY=VALUE,...]", help="How packets wrap samples. By default they do not."
    ),
]
