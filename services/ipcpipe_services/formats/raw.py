"""Samples and nothing else. The options and the file's name say what they are."""

from dataclasses import replace
from pathlib import Path

from ..options import Options, SampleOptions, stated_frames
from ..outcome import BadUsage
from ..samples import SampleFormat, StreamInfo
from ..source import Source
from ..stopping import Stop
from ..terminal import log
from . import for_writing
from .base import Format
from .names import Named, log_use, read_name
from .plain import PlainEncoding
from .recording import Recording, Span, whole_rows
from .writing import CannotHold, Encoding

_DATATYPES = {
    ".cu8": "cu8",
    ".cs8": "ci8",
    ".cs16": "ci16_le",
    ".cs32": "ci32_le",
    ".cfile": "cf32_le",
    ".cf32": "cf32_le",
    ".cf64": "cf64_le",
}
_UNTYPED = (".raw", ".bin", ".dat", ".iq")


class Raw(Format):
    suffixes = (*_DATATYPES, *_UNTYPED)

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        named = read_name(path)
        info = _describe(str(path), path, named, options)
        rows = whole_rows(path, path.stat().st_size, info)
        if not rows:
            log.warning("%s has no samples", path)
        return Recording(path, info, [Span(0, rows, time_ns=named.time_ns, metadata=info.extras)])

    def describe_pipe(self, name: str, path: Path | None, options: Options) -> StreamInfo:
        # A named pipe is used again and again, so a time in its name is not its samples'.
        named = replace(read_name(path), time_ns=None) if path else Named()
        return _describe(name, path, named, options)

    def encoding(self, info: StreamInfo, path: Path) -> Encoding:
        for_writing(path)  # It reads any name, and writes only its own.
        datatype = info.format.name.replace("_be", "_le")  # A ring has the host's byte order.
        _check_name(info, datatype, path)
        if path.suffix.lower() in _UNTYPED:
            shape = ",".join(map(str, info.frame or ()))
            log.info(
                "%s will not say what it holds. Read it with %s %s%s",
                path,
                f"--format {datatype}" if info.format.is_sigmf else f"--dtype {datatype}",
                f"--shape {shape}" if shape else f"--channels {info.channels}",
                f" --sample-rate {info.sample_rate}" if info.sample_rate else "",
            )
        return PlainEncoding(info)


def _check_name(info: StreamInfo, datatype: str, path: Path) -> None:
    """The name is all that a reader has to go by, so it must not lie."""
    named = read_name(path)
    implied = _DATATYPES.get(path.suffix.lower(), named.datatype)
    if implied and (implied, 1) != (datatype, info.channels):
        fitting = [suffix for suffix, each in _DATATYPES.items() if each == datatype]
        suffix = fitting[0] if fitting and info.channels == 1 else ".raw"
        raise CannotHold(
            f"holds {info.channels} x {datatype}, and the name {path.name} stands for 1 x "
            f"{implied}. Record it to a name such as x{suffix}."
        )
    for what, in_name, in_ring in (
        ("sample rate", named.sample_rate, info.sample_rate),
        ("frequency", named.frequency, info.extras.get("frequency")),
    ):
        # Names are rounded, as 433.92M is.
        if in_name and isinstance(in_ring, int | float) and abs(in_ring - in_name) > in_name / 1000:
            raise CannotHold(
                f"has a {what} of {in_ring:,} Hz, and the name {path.name} says {in_name:,} Hz. "
                "Correct the name."
            )


def _describe(name: str, path: Path | None, named: Named, options: Options) -> StreamInfo:
    if frames := stated_frames(options):
        return frames
    stated = options.take(SampleOptions)
    by_suffix = _DATATYPES.get(path.suffix.lower()) if path else None
    if not (stated.format or by_suffix or named.datatype):
        raise BadUsage(
            f"nothing says what the samples in {name} are. Give --format, such as cu8, "
            "ci16_le or cf32_le."
        )
    datatype = stated.datatype or SampleFormat.parse(by_suffix or named.datatype)
    if path:
        log_use(path, replace(named, datatype=None) if by_suffix else named, options)
    tuning = {"frequency": named.frequency} if named.frequency else {}
    rate = stated.sample_rate or named.sample_rate
    return StreamInfo(datatype, stated.channels or 1, rate, tuning)
