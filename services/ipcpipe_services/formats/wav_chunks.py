"""Finding the chunks of a RIFF or RF64 file, and accounting for every byte of it."""

import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ..outcome import Failure
from ..terminal import log

_MAGICS = (b"riff", b"rf64", b"bw64")
_UNKNOWN_SIZES = (0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000)  # As writers to a pipe leave it.
_CHUNK_NAME = re.compile(rb"[a-z0-9_][ -~]{3}")
_MAX_BODY_BYTES = 1 << 16
_ID3V1_BYTES = 128


@dataclass(frozen=True)
class Chunks:
    fmt: bytes
    auxi: bytes
    data_start: int
    data_bytes: int


def read_chunks(path: Path) -> Chunks:
    end = path.stat().st_size
    bodies: dict[bytes, bytes] = {}
    data: tuple[int, int] | None = None
    with path.open("rb") as file:
        head = file.read(12).lower()
        if head[:4] not in _MAGICS or head[8:] != b"wave":
            raise Failure(
                f"{path} does not start as a RIFF or RF64 WAV file does. Convert it with sox or "
                "ffmpeg; name raw samples otherwise, and give --format."
            )
        position = 12
        while position < end:
            name, size = _chunk_at(file, position)
            start = position + 8
            if name == b"data" and data is None:
                size = _data_size(path, file, start, size, end, bodies.get(b"ds64", b""))
                data = (start, size)
            elif name in (b"", b"data", *_MAGICS) or start + size > end:
                if data is not None and _is_tag_or_padding(file, position, end):
                    break
                raise _unaccounted(path, position, end, after_samples=data is not None)
            elif name in (b"fmt ", b"auxi", b"ds64"):
                bodies[name] = file.read(min(size, _MAX_BODY_BYTES))
            position = start + size
            if size % 2 and not _fits(file, position, end):  # Some writers leave out the pad byte.
                position += 1
    if data is None or b"fmt " not in bodies:
        lacking = "data" if data is None else "fmt"
        raise Failure(f"{path} is truncated or damaged: it has no {lacking} chunk. Copy it again.")
    return Chunks(bodies[b"fmt "], bodies.get(b"auxi", b""), *data)


def _chunk_at(file: BinaryIO, position: int) -> tuple[bytes, int]:
    """The name is empty if no chunk starts there."""
    file.seek(position)
    header = file.read(8)
    if len(header) < 8 or not _CHUNK_NAME.fullmatch(header[:4].lower()):
        return b"", 0
    return header[:4].lower(), int.from_bytes(header[4:], "little")


def _fits(file: BinaryIO, position: int, end: int) -> bool:
    name, size = _chunk_at(file, position)
    return name == b"data" or (bool(name) and position + 8 + size <= end)


def _data_size(path: Path, file: BinaryIO, start: int, size: int, end: int, ds64: bytes) -> int:
    if len(ds64) >= 16 and size == 0xFFFFFFFF:
        (size,) = struct.unpack_from("<Q", ds64, 8)
    elif size in _UNKNOWN_SIZES and start + size > end:
        size = 0
    if not size and start < end and not _fits(file, start, end):
        log.warning("%s does not say how long it is, so it is read to its end", path)
        return end - start
    if start + size > end:
        raise Failure(
            f"{path} is truncated: it has {end - start:,} of its {size:,} bytes of samples. Copy "
            "it again, or keep what is there by rewriting it with sox or ffmpeg."
        )
    return size


def _is_tag_or_padding(file: BinaryIO, position: int, end: int) -> bool:
    file.seek(position)
    head, left = file.read(10), end - position
    if head[:3] == b"ID3" and len(head) == 10:
        return left == 10 + sum(byte << 7 * place for place, byte in enumerate(head[:5:-1]))
    return (head[:3] == b"TAG" and left == _ID3V1_BYTES) or (left < 4 and not any(head))


def _unaccounted(path: Path, position: int, end: int, *, after_samples: bool) -> Failure:
    if after_samples:
        return Failure(
            f"{path} has {end - position:,} bytes after its samples that are no whole chunk: it "
            "is truncated, or holds more samples than its header says. Copy it again, or rewrite "
            "it with `sox --ignore-length`."
        )
    return Failure(
        f"{path} is truncated or damaged: there is no whole chunk at byte {position:,}. Copy it "
        "again."
    )
