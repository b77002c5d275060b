"""What another package needs to add a framing or a file format. docs/plugins.md shows how."""

from pathlib import Path

from .formats.base import Format
from .formats.recording import Recording, Span, agreeing_with, whole_rows
from .net.framings.base import Clock, Framing, Headers
from .options import Options, SampleOptions
from .outcome import Failure
from .samples import MAX_CHANNELS, MAX_HERTZ, SampleFormat, StreamInfo
from .source import Source

__all__ = ["Clock", "Failure", "Format", "Framing", "Headers", "samples_in"]


def samples_in(
    path: Path,
    options: Options,
    *,
    start: int,
    datatype: str,
    channels: int = 1,
    sample_rate: float | None = None,
    frequency: float | None = None,
    time_ns: int | None = None,
) -> Source:
    """For `Format.open` to return: the samples from byte `start` to the end of the file.

    `path` and `options` are those that `open` was given. `datatype` is a name such as "ci16_le",
    and `channels` are interleaved. `sample_rate` and `frequency` are in hertz, and `time_ns` is the
    Unix time of the first sample: leave out what the file does not say. Raises Failure for a value
    that is impossible, and for a file that ends inside a row.
    """
    nbytes = path.stat().st_size - start
    try:
        if start < 0 or nbytes < 0:
            raise ValueError(f"its samples cannot start at byte {start}")
        if not 1 <= channels <= MAX_CHANNELS:
            raise ValueError(f"it has {channels} channels, not 1 to {MAX_CHANNELS:,}")
        if sample_rate is not None and not 0 < sample_rate <= MAX_HERTZ:
            raise ValueError(f"its sample rate is {sample_rate}")
        if frequency is not None and not abs(frequency) <= MAX_HERTZ:
            raise ValueError(f"its frequency is {frequency}")
        tuning = {} if frequency is None else {"frequency": frequency}
        info = StreamInfo(SampleFormat.parse(datatype), channels, sample_rate, tuning)
    except ValueError as error:
        raise Failure(
            f"{path} is damaged, or of another format: {str(error).rstrip('.')}."
        ) from None
    span = Span(start, whole_rows(path, nbytes, info), time_ns=time_ns, metadata=tuning)
    return agreeing_with(options.take(SampleOptions), Recording(path, info, [span]))
