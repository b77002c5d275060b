"""Reading a SigMF recording: a .sigmf-meta file and its dataset."""

import hashlib
import json
import math
import threading
from pathlib import Path
from typing import Any

from ..outcome import Failure
from ..samples import MAX_CHANNELS, SampleFormat, StreamInfo
from ..stopping import POLL_SECONDS
from ..timestamps import parse_time
from .base import Intake
from .recording import Recording, Span, whole_rows

_MAX_META_BYTES = 256 << 20


class SigmfRecording(Recording):
    def __init__(self, named: Path) -> None:
        self._meta_path = _sibling(named, ".sigmf-meta")
        try:
            document = _load(self._meta_path)
            header, captures = document["global"], document.get("captures") or [{}]
            info = _stream_info(header, captures[0])
            dataset = header.get("core:dataset")
            path = named.with_name(dataset) if dataset else _sibling(named, ".sigmf-data")
            nbytes = path.stat().st_size - _count(header, "core:trailing_bytes")
            spans = _spans(path, nbytes, info, captures, _count(header, "core:offset"))
        except KeyError as error:
            raise Failure(f"{self._meta_path} has no {error}, which SigMF requires.") from None
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise Failure(f"{self._meta_path} is not valid SigMF: {error}") from None
        super().__init__(path, info, spans)
        self._checksum = str(header.get("core:sha512") or "").lower()
        self._found_checksum = ""
        self._hashing = threading.Thread(target=self._hash, daemon=True)
        if self._checksum:
            self._hashing.start()

    def _hash(self) -> None:
        with self.path.open("rb") as file:
            self._found_checksum = hashlib.file_digest(file, "sha512").hexdigest()

    def check_whole(self, intake: Intake) -> None:
        while self._hashing.is_alive():
            if intake.stop.requested:
                return
            self._hashing.join(POLL_SECONDS)
        if self._found_checksum != self._checksum:
            raise Failure(
                f"{self.path} does not match core:sha512 in {self._meta_path.name}: it is "
                "truncated or altered. Copy it again, or remove that key to use it as it is."
            )


def _sibling(named: Path, suffix: str) -> Path:
    """The other file of the pair, in whatever letter case it was saved."""
    wanted = named.with_suffix(suffix)
    if wanted.exists():
        return wanted
    matches = [path for path in named.parent.iterdir() if path.name.lower() == wanted.name.lower()]
    if len(matches) != 1:
        raise Failure(f"{wanted} is missing. Keep both files of a SigMF recording together.")
    return matches[0]


def _load(path: Path) -> Any:
    if path.stat().st_size > _MAX_META_BYTES:
        raise ValueError(f"it is larger than the limit of {_MAX_META_BYTES >> 20} MiB")
    raw = path.read_bytes()
    try:
        return json.loads(raw)  # It tells UTF-8 from UTF-16, and passes over a byte-order mark.
    except UnicodeDecodeError:
        return json.loads(raw.decode("cp1252", "replace"))


def _stream_info(header: dict[str, Any], first_capture: dict[str, Any]) -> StreamInfo:
    channels, rate = _count(header, "core:num_channels", 1), _number(header, "core:sample_rate")
    if not 1 <= channels <= MAX_CHANNELS:
        raise ValueError(f"core:num_channels must be from 1 to {MAX_CHANNELS:,}")
    if rate is not None and rate <= 0:
        raise ValueError("core:sample_rate must be above 0")
    extras = {"frequency": _number(first_capture, "core:frequency")}
    return StreamInfo(SampleFormat.parse(header["core:datatype"]), channels, rate, extras)


def _spans(
    path: Path, nbytes: int, info: StreamInfo, captures: list[dict[str, Any]], first_index: int
) -> list[Span]:
    starts = [_count(capture, "core:sample_start", first_index) for capture in captures]
    if starts[0] >= first_index:  # Writers differ on whether core:offset is included.
        starts = [start - first_index for start in starts]
    if starts[0]:
        starts, captures = [0, *starts], [{}, *captures]
    headers = [_count(capture, "core:header_bytes") for capture in captures]
    total = whole_rows(path, max(0, nbytes - sum(headers)), info)
    if starts != sorted(starts):
        raise ValueError("its captures are not in order of core:sample_start")
    if starts[-1] > total or nbytes < sum(headers):
        raise Failure(
            f"{path} is truncated: it has {total:,} rows, and its last capture starts at row "
            f"{starts[-1]:,}. Copy it again."
        )
    spans, position = [], 0
    next_index = _count(captures[0], "core:global_index")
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
    return spans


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
