"""What a ring's samples are, in the terms that a file needs."""

import math
from contextlib import suppress
from dataclasses import replace

import ipcpipe

from ...formats.marks import MAX_LABEL_LENGTH
from ...outcome import Failure
from ...samples import LIVE, TIME_JITTER, SampleFormat, StreamInfo, any_format_of, format_of
from ..ring_samples import holds_pairs, refuse_fields, sample_rate_of

# The first three have fields of their own. The last is untrue of a replay, as LIVE is.
_NOT_EXTRAS = ("datatype", "channels", "sample_rate", TIME_JITTER)


def stream_info(reader: ipcpipe.Reader, needs_datatype: bool, stage: str = "record") -> StreamInfo:
    refuse_fields(reader, stage)
    sample_format, frame = _sample_format(reader, needs_datatype), tuple(reader.shape[1:])
    if sample_format.is_complex and reader.dtype.kind != "c":
        frame = frame[:-1] if frame[-1] == 2 else (*frame[:-1], frame[-1] // 2)
        if 2 * math.prod(frame) != math.prod(reader.shape[1:]):
            frame = (math.prod(reader.shape[1:]) // 2,)
    extras = {
        key: value
        for key, value in reader.metadata.items()
        if key not in _NOT_EXTRAS and (key, value) != (LIVE, True)
    }
    rate = sample_rate_of(reader)
    info = StreamInfo(sample_format, math.prod(frame), rate, extras, _unless_a_line(frame))
    if (mask := reader.loss_mask_shape) is None:
        return info
    labels = _labels(reader.metadata.get("inputs"), mask[1])
    return replace(info, inputs=labels, packet_rows=reader.shape[0] // mask[0])


def _labels(stated: object, count: int) -> tuple[str, ...]:
    names = stated if isinstance(stated, list) and len(stated) == count else range(count)
    return tuple(str(name)[:MAX_LABEL_LENGTH] for name in names)


def _unless_a_line(frame: tuple[int, ...]) -> tuple[int, ...] | None:
    return None if len(frame) == 1 else frame


def _sample_format(reader: ipcpipe.Reader, needs_datatype: bool) -> SampleFormat:
    found, datatype = any_format_of(reader.dtype), reader.metadata.get("datatype")
    if not found.is_sigmf or (datatype is None and not needs_datatype):
        return found
    found = format_of(reader.dtype, paired=reader.dtype.kind != "c" and holds_pairs(reader))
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


def check_same(info: StreamInfo, reader: ipcpipe.Reader, needs_datatype: bool) -> None:
    new = stream_info(reader, needs_datatype)
    if (new.format, new.sample_rate) != (info.format, info.sample_rate):
        raise Failure(
            f"the new writer of ring {reader.name!r} sends {new.format.name} at sample_rate "
            f"{new.sample_rate}, and the recording holds {info.format.name} at "
            f"{info.sample_rate}. It ends here: record the rest to another file."
        )
    if (new.inputs, new.packet_rows) != (info.inputs, info.packet_rows):
        raise Failure(
            f"the new writer of ring {reader.name!r} has other inputs than the recording, or "
            "packets of another length. It ends here: record the rest to another file."
        )
