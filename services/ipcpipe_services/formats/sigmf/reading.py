"""Reading a SigMF recording: what its metadata says of its dataset."""

import hashlib
import json
import math
import threading
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ...outcome import Failure
from ...samples import MAX_CHANNELS, SampleFormat, StreamInfo
from ...source import Output
from ...stopping import POLL_SECONDS
from ...terminal import log
from ...timestamps import parse_time
from ..lost import Lost, check_inputs
from ..marks import Mark
from ..recording import Recording, Span, whole_rows
from ..zero_fills import ZeroFill
from . import extension
from .parts import Archive, Pair, Part

_HASH_STEP = 1 << 20


class SigmfRecording(Recording):
    def __init__(self, parts: Pair | Archive, ignore_extensions: bool) -> None:
        self._meta = meta = parts.meta
        try:
            document = meta.as_json()
            if "collection" in document:
                raise Failure(f"{meta.name} is a SigMF collection. Name one of its recordings.")
            header, captures = document["global"], document.get("captures") or [{}]
            if not ignore_extensions:
                _refuse_required_extensions(meta, header.get("core:extensions") or [])
            info = _stream_info(header, captures[0])
            self._data = data = parts.dataset(header.get("core:dataset"))
            nbytes = data.nbytes - _count(header, "core:trailing_bytes")
            if extension.ROWS in header:
                nbytes = _recorded_bytes(data, nbytes, _count(header, extension.ROWS), info)
            first_index = _count(header, "core:offset")
            spans = _spans(replace(data, nbytes=nbytes), info, captures, first_index)
            annotations = [a for a in document.get("annotations") or [] if isinstance(a, dict)]
            zero_fills = _zero_fills(annotations, first_index)
            self.marks = _marks(captures, annotations, first_index, info)
            if extension.ROWS not in header:
                _warn_if_beyond(data, annotations, first_index + sum(span.rows for span in spans))
        except KeyError as error:
            raise Failure(f"{meta.name} has no {error}, which SigMF requires.") from None
        except (ValueError, TypeError, AttributeError, RecursionError, OverflowError) as error:
            cause = str(error).rstrip(".")
            raise Failure(f"{meta.name} is not valid SigMF: {cause}. Correct it.") from None
        super().__init__(data.path, info, spans, zero_fills)
        self._checksum = str(header.get("core:sha512") or "").lower()
        self._found_checksum = ""
        self._hashing = threading.Thread(target=self._hash, daemon=True)
        if self._checksum:
            self._hashing.start()

    def _hash(self) -> None:
        digest = hashlib.sha512()
        with self._data.path.open("rb") as file:
            file.seek(self._data.start)
            for left in range(self._data.nbytes, 0, -_HASH_STEP):
                digest.update(file.read(min(left, _HASH_STEP)))
        self._found_checksum = digest.hexdigest()

    def check_whole(self, output: Output) -> None:
        while self._hashing.is_alive():
            if output.stop.requested:
                return
            self._hashing.join(POLL_SECONDS)
        if self._found_checksum != self._checksum:
            raise Failure(
                f"{self._data.name} does not match core:sha512 in {self._meta.name}: it is "
                "truncated or altered. Copy it again, or remove that key to use it as it is."
            )


def _refuse_required_extensions(meta: Part, declared: Any) -> None:
    if isinstance(declared, dict):  # Before SigMF 1.0: a version, or the word "optional".
        required = [name for name, version in declared.items() if version != "optional"]
    else:
        entries = (each for each in declared if isinstance(each, dict))
        required = [each.get("name") for each in entries if each.get("optional") is False]
    if unknown := [name for name in required if name != extension.DECLARATION["name"]]:
        raise Failure(
            f"{meta.name} requires the SigMF extension {unknown[0]!r}, which ipcpipe does not "
            "know. If that does not change what the samples mean, give --file-format "
            "sigmf:extensions=ignore."
        )


def _stream_info(header: dict[str, Any], first_capture: dict[str, Any]) -> StreamInfo:
    channels, rate = _count(header, "core:num_channels", 1), _number(header, "core:sample_rate")
    if not 1 <= channels <= MAX_CHANNELS:
        raise ValueError(f"core:num_channels must be from 1 to {MAX_CHANNELS:,}")
    if rate is not None and rate <= 0:
        raise ValueError("core:sample_rate must be above 0")
    extras = extension.extra_metadata(header.get(extension.METADATA, {}))
    json.dumps(extras, allow_nan=False, ensure_ascii=False).encode()  # As a ring will demand.
    extras["frequency"] = _number(first_capture, "core:frequency")
    info = StreamInfo(SampleFormat.parse(header["core:datatype"]), channels, rate, extras)
    if (labels := header.get(extension.INPUTS)) is None:
        return info
    check_inputs(labels, packet_rows := header.get(extension.PACKET_ROWS, 1))
    cell, rest = divmod(channels, len(labels))
    frame = (len(labels), cell) if "packed" in extras and not rest else None
    return replace(info, frame=frame, inputs=tuple(labels), packet_rows=packet_rows)


def _recorded_bytes(data: Part, nbytes: int, rows: int, info: StreamInfo) -> int:
    expected = rows * info.row_bytes
    if nbytes < expected:
        raise Failure(
            f"{data.name} is truncated: it has {nbytes:,} of the {expected:,} bytes that were "
            f"recorded. Copy it again, or remove {extension.ROWS} to use it as it is."
        )
    if nbytes > expected:
        log.warning(
            "leaving out the last %d bytes of %s, which its recorder had not finished writing. "
            "To send them, remove %s",
            *(nbytes - expected, data.name, extension.ROWS),
        )
    return expected


def _spans(
    data: Part, info: StreamInfo, captures: list[dict[str, Any]], first_index: int
) -> list[Span]:
    starts = [_count(capture, "core:sample_start", first_index) for capture in captures]
    if starts[0] >= first_index:  # Writers differ on whether core:offset is included.
        starts = [start - first_index for start in starts]
    if starts[0]:
        starts, captures = [0, *starts], [{}, *captures]
    headers = [_count(capture, "core:header_bytes") for capture in captures]
    total = whole_rows(data.path, max(0, data.nbytes - sum(headers)), info)
    if starts != sorted(starts):
        raise ValueError("its captures are not in order of core:sample_start")
    if starts[-1] > total or data.nbytes < sum(headers):
        raise Failure(
            f"{data.name} is truncated: it has {total:,} rows, and its last capture starts at row "
            f"{starts[-1]:,}. Copy it again."
        )
    spans, position = [], data.start
    first_drop = _count(captures[0], extension.DROPPED_ROWS)
    next_index = _count(captures[0], "core:global_index", first_drop) - first_drop
    ends = [*starts[1:], total]
    for capture, start, end, header in zip(captures, starts, ends, headers, strict=True):
        index = _count(capture, "core:global_index", next_index)
        when, frequency = capture.get("core:datetime"), _number(capture, "core:frequency")
        spans.append(
            Span(
                start_byte=position + header,
                rows=end - start,
                dropped_before=max(0, index - next_index),
                time_ns=parse_time(when) if when else None,
                metadata={} if frequency is None else {"frequency": frequency},
            )
        )
        position += header + (end - start) * info.row_bytes
        next_index = index + end - start
    if sum(span.dropped_before + span.rows for span in spans) >= 2**63:
        raise ValueError("core:global_index is too large")
    return spans


def _warn_if_beyond(data: Part, annotations: list[dict[str, Any]], end: int) -> None:
    """Only a warning, as in SigMF's own library: the annotation may be what is wrong."""
    for annotation in annotations:
        extent = [annotation.get(key) for key in ("core:sample_start", "core:sample_count")]
        if sum(value for value in extent if isinstance(value, int)) > end:
            log.warning(
                "%s ends before an annotation does. If it was cut, copy it again", data.name
            )
            return


def _zero_fills(annotations: list[dict[str, Any]], first_index: int) -> list[ZeroFill]:
    fills = []
    for annotation in annotations:
        label = annotation.get("core:label")
        if label in (extension.ZERO_FILLED, extension.PARTLY_ZERO_FILLED):
            start = _count(annotation, "core:sample_start") - first_index
            rows = _count(annotation, "core:sample_count")
            is_exact = label == extension.ZERO_FILLED
            unplaced = None if is_exact else _count(annotation, extension.MISSING_ROWS)
            if start < 0 or (unplaced or 0) > rows:
                raise ValueError(f"its {label} annotation at row {start:,} is out of range")
            if rows:
                fills.append(ZeroFill(start, start + rows, unplaced))
    fills.sort(key=lambda fill: fill.start)
    if any(before.end > after.start for before, after in pairwise(fills)):
        raise ValueError("its zero-filled annotations overlap")
    return fills


def _marks(
    captures: list[dict[str, Any]],
    annotations: list[dict[str, Any]],
    first_index: int,
    info: StreamInfo,
) -> list[Mark]:
    def row_of(entry: dict[str, Any]) -> int:
        return max(0, _count(entry, "core:sample_start") - first_index)

    marks = [Mark(row_of(c), restarted=True) for c in captures if c.get(extension.RESTARTED)]
    for annotation in annotations:
        if metadata := dict(annotation.get(extension.BLOCK_METADATA, {})):
            json.dumps(metadata, allow_nan=False, ensure_ascii=False).encode()
            rows = _count(annotation, "core:sample_count")
            marks.append(Mark(row_of(annotation), rows, metadata=metadata))
        if (stored := annotation.get(extension.LOSS_MASK)) is not None:
            rows = _count(annotation, "core:sample_count")
            Lost.read(stored, rows, len(info.inputs), info.packet_rows)
            marks.append(Mark(row_of(annotation), rows, loss_mask=stored))
    return sorted(marks, key=lambda mark: mark.row)


def _number(fields: dict[str, Any], key: str) -> float | None:
    value = fields.get(key)
    if value is not None and (type(value) not in (int, float) or not math.isfinite(value)):
        raise ValueError(f"{key} must be a number, not {value!r}")
    return value


def _count(fields: dict[str, Any], key: str, default: int = 0) -> int:
    value = _number(fields, key)
    if value is not None and (value < 0 or value % 1):
        raise ValueError(f"{key} must be a whole number, not {value!r}")
    return default if value is None else int(value)
