"""Samples and nothing else."""

from pathlib import Path

from ..options import Options, SampleOptions
from ..outcome import BadUsage
from ..samples import SampleFormat, StreamInfo
from ..source import Source
from ..stopping import Stop
from .base import Format
from .recording import Recording, Span, whole_rows

_DATATYPES = {
    ".cu8": "cu8",
    ".cs8": "ci8",
    ".cs16": "ci16_le",
    ".cfile": "cf32_le",
    ".cf32": "cf32_le",
}


class Raw(Format):
    suffixes = tuple(_DATATYPES)

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        info = self.describe_pipe(str(path), path, options)
        return Recording(path, info, [Span(0, whole_rows(path, path.stat().st_size, info))])

    def describe_pipe(self, name: str, path: Path | None, options: Options) -> StreamInfo:
        stated = options.take(SampleOptions)
        implied = _DATATYPES.get(path.suffix.lower()) if path else None
        if stated.format is None and implied is None:
            raise BadUsage(
                f"nothing says what the samples in {name} are. Give --format, such as cu8, "
                "ci16_le or cf32_le."
            )
        datatype = stated.datatype or SampleFormat.parse(implied)
        return StreamInfo(datatype, stated.channels or 1, stated.sample_rate)
