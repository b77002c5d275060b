"""The `record` stage: a stream as a SigMF recording, with every gap in it marked."""

import math
from contextlib import suppress
from typing import Any

import ipcpipe

from ..formats.sigmf import extension
from ..outcome import BadUsage, Failure
from ..samples import MAX_CHANNELS, SampleFormat, StreamInfo, as_bytes, format_of
from .base import Stage, StageOptions
from .outputs import check_new_output
from .record_files import RecordingFiles
from .record_marks import MAX_HERTZ, Marker
from .ring_samples import holds_pairs, sample_rate_of


class Record(Stage):
    def __init__(self, options: StageOptions) -> None:
        super().__init__()
        if options.output is None or options.output.suffix not in (".sigmf-data", ".sigmf-meta"):
            raise BadUsage("stage record needs an --output whose name ends in .sigmf-data.")
        self._path = options.output.with_suffix(".sigmf-data")
        self._overwrite = options.overwrite
        check_new_output(self._path, self._overwrite)
        check_new_output(self._path.with_suffix(".sigmf-meta"), self._overwrite)
        self._files: RecordingFiles | None = None

    def choose_device(self, asked: str) -> str:
        if asked not in ("auto", "cpu"):
            raise BadUsage(f"stage record reads every ring on the CPU. Leave out --device {asked}.")
        return "cpu"

    def run(self, reader: ipcpipe.Reader) -> None:
        info, marker = _stream_info(reader), Marker(reader)
        try:
            for block in reader:
                if block.restarted:
                    _check_same(info, reader)
                marker.follow(block)
                if not block.rows:
                    continue
                # Only now, so that --overwrite never trades a recording for an empty one.
                files = self._files = self._files or RecordingFiles(
                    self._path, _header(info), info.row_bytes, self._overwrite
                )
                samples = block.array.byteswap() if info.format.big_endian else block.array
                captures = marker.captures(block, files.rows)
                files.append(as_bytes(samples), captures, marker.annotations(block, files.rows))
        except ipcpipe.RingError:
            self._mark_end(marker)
            raise
        self._mark_end(marker)

    def finish(self, *, stopped: bool) -> None:
        if self._files is not None:
            self._files.close()
        elif not stopped:
            raise Failure(
                f"the stream had no rows, so {self._path} was not written. Start the producer "
                "with --readers."
            )

    def _mark_end(self, marker: Marker) -> None:
        if self._files is not None:
            self._files.append(b"", marker.last_captures(self._files.rows), [])


def _stream_info(reader: ipcpipe.Reader) -> StreamInfo:
    sample_format, rate = _sample_format(reader), sample_rate_of(reader)
    paired = sample_format.is_complex and reader.dtype.kind != "c"
    channels = math.prod(reader.shape[1:]) // (1 + paired)
    if channels > MAX_CHANNELS or (rate or 0) > MAX_HERTZ:
        raise Failure(
            f"ring {reader.name!r} has {channels:,} channels at sample_rate {rate}, and a "
            f"recording holds up to {MAX_CHANNELS:,} at up to {MAX_HERTZ:g} Hz. Have its writer "
            "keep within those, or save it with a stage of your own."
        )
    return StreamInfo(sample_format, channels, rate, extension.extra_metadata(reader.metadata))


def _sample_format(reader: ipcpipe.Reader) -> SampleFormat:
    try:
        format_of(reader.dtype)
    except ValueError:
        raise Failure(
            f"ring {reader.name!r} holds {reader.dtype}, which SigMF cannot. Have its writer send "
            "integers of up to 32 bits, float32, float64, complex64 or complex128."
        ) from None
    found = format_of(reader.dtype, paired=reader.dtype.kind != "c" and holds_pairs(reader))
    datatype = reader.metadata.get("datatype")
    if datatype is None:
        return found
    with suppress(ValueError):
        stated = SampleFormat.parse(datatype)
        if (stated.scalar, stated.is_complex) == (found.scalar, found.is_complex):
            return stated
    raise Failure(
        f"ring {reader.name!r} has datatype {datatype!r}, which does not describe its blocks of "
        f"{reader.dtype} {reader.shape}. Have its writer give one that does, such as {found.name}."
    )


def _check_same(info: StreamInfo, reader: ipcpipe.Reader) -> None:
    new = _stream_info(reader)
    if (new.format, new.sample_rate) != (info.format, info.sample_rate):
        raise Failure(
            f"the new writer of ring {reader.name!r} sends {new.format.name} at sample_rate "
            f"{new.sample_rate}, and the recording holds {info.format.name} at "
            f"{info.sample_rate}. It ends here: record the rest to another file."
        )


def _header(info: StreamInfo) -> dict[str, Any]:
    header = {
        "core:datatype": info.format.name,
        "core:num_channels": info.channels,
        "core:sample_rate": info.sample_rate,
        "core:version": "1.2.0",
        "core:recorder": f"ipcpipe {ipcpipe.__version__}",
        "core:extensions": [extension.DECLARATION],
        extension.METADATA: info.extras or None,
    }
    return {key: value for key, value in header.items() if value is not None}
