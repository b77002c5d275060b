"""Finding the chunks of a RIFF or RF64 file, and accounting for every byte of it.

A recorder writes the length of its samples last. So in a file that was piped, never finished or
larger than 32 bits can count, that length is wrong, and only what lies at its end can show it.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...outcome import Failure
from ..containers import FORCE_RAW
from ..recording import shrank

_MAGICS = (b"riff", b"rf64", b"bw64")
_NAME = re.compile(rb"[a-z0-9_][ -~]{3}")
# Samples can look like some chunk by chance, but hardly like one of these.
_FAMILIAR = (b"data", b"kiwi", b"fmt ", b"auxi", b"list", b"id3 ", b"cue ", b"bext", b"junk")
_TRAILER = re.compile(rb"LIST....(INFO|adtl)|(id3|ID3) ....ID3|cue ..\0\0..\0\0", re.DOTALL)
_TEXT_OR_ZEROS = re.compile(rb"[\t\n\r -~]*\0*")
_WRAP = 1 << 32
_LARGE = (1 << 31) - (1 << 20)  # Writers to a pipe claim about 2 or 4 GiB, each its own number.
_MAX_BODY_BYTES = 1 << 16
_MAX_HOPS = 64
_ID3V1_BYTES = 128


class Chunk(NamedTuple):
    name: bytes  # In lower case. Empty if no chunk starts there.
    start: int  # Of its body.
    size: int


def is_wav(head: bytes) -> bool:
    head = head[:16].lower()
    return head[:4] in _MAGICS and head[8:12] == b"wave"


class Chunks:
    """Each pass reads the chunks' headers again, so memory does not grow with their number."""

    def __init__(self, path: Path, fd: int, end: int, length: str | None) -> None:
        """Only the first `end` bytes count, so that every pass over a growing file agrees."""
        self._path, self._fd, self._end, self._length = path, fd, end, length
        self.warning: str | None = None  # What a whole pass found amiss.
        if not is_wav(head := self._read(0, 12)):
            raise Failure(
                f"{path} does not start as a RIFF or RF64 WAV file does. Copy it again. {FORCE_RAW}"
            )
        self._stated_end = 8 + int.from_bytes(head[4:8], "little")

    def body(self, chunk: Chunk) -> bytes:
        return self._read(chunk.start, min(chunk.size, _MAX_BODY_BYTES))

    def __iter__(self) -> Iterator[Chunk]:
        """A data chunk comes with its true size."""
        position, has_samples = 12, False
        header: dict[bytes, bytes] = {}
        while position < self._end:
            chunk = self._at(position)
            if chunk.name == b"data" and not has_samples and b"kiwi" not in header:
                chunk = chunk._replace(size=self._true_size(chunk, header))
            elif chunk.name == b"data" and chunk.start + chunk.size > self._end:
                self.warning = "was cut short, so it is read to its last whole row"
                chunk = chunk._replace(size=self._end - chunk.start)
            elif chunk.name in (b"", *_MAGICS) or chunk.start + chunk.size > self._end:
                self._account_for_rest(position, has_samples)
                return
            elif chunk.name in (b"fmt ", b"ds64", b"kiwi") and not has_samples:
                header[chunk.name] = self.body(chunk)
            has_samples |= chunk.name == b"data"
            yield chunk
            position = self._after(chunk)
        if b"kiwi" in header and self._end < self._stated_end < _LARGE:
            self.warning = "was cut short, so it is read to its last whole row"

    def _true_size(self, data: Chunk, header: dict[bytes, bytes]) -> int:
        size, left, ds64 = data.size, self._end - data.start, header.get(b"ds64", b"")
        is_64_bit = len(ds64) >= 16 and size == _WRAP - 1
        if is_64_bit:
            size = int.from_bytes(ds64[8:16], "little")
        if size > left:
            self.warning = (
                f"holds {left:,} of the {size:,} bytes of samples that its header claims: it was "
                "cut short or written to a pipe, so it is read to its last whole row"
            )
            return self._up_to_trailer(data.start)
        if self._length == "header" or self._chunks_follow(data._replace(size=size)):
            return size
        wrapped = size + (left - size) // _WRAP * _WRAP
        if wrapped > size and self._chunks_follow(data._replace(size=wrapped)):
            return wrapped
        is_placeholder = not size or (not is_64_bit and (size >= _LARGE or left >= _WRAP))
        if is_placeholder or self._length == "file":
            self.warning = "does not say how long it is, so it is read to its end"
        elif self._was_left_unfinished(data.start + size, header.get(b"fmt ", b"")):
            self.warning = (
                f"goes on for {left - size:,} bytes past the samples that its header counts, as "
                "an unfinished recording does, so it is read to its end. If those are no samples, "
                "give --file-format wav:length=header"
            )
        else:
            raise Failure(
                f"{self._path} has {left - size:,} bytes after its samples that are no chunk: it "
                "is damaged, or holds more samples than its header says. Give --file-format "
                "wav:length=file to read them as samples, or wav:length=header to leave them out."
            )
        return self._up_to_trailer(data.start)

    def _was_left_unfinished(self, position: int, fmt: bytes) -> bool:
        """Some recorders bring the header up to date as they go, so that it lags behind."""
        row_bytes = int.from_bytes(fmt[12:14], "little") or 1
        return (
            self._stated_end <= position + 1
            and (self._end - position) % row_bytes == 0
            and not _TEXT_OR_ZEROS.fullmatch(self._read(position, 4096))
        )

    def _up_to_trailer(self, start: int) -> int:
        """The size of samples that run to the end, less any tags that were put after them."""
        tail = max(start, self._end - _MAX_BODY_BYTES)
        for found in _TRAILER.finditer(self._read(tail, _MAX_BODY_BYTES)):
            chunk = self._at(tail + found.start())
            if chunk.start + chunk.size <= self._end and self._chunks_follow(chunk):
                return tail + found.start() - start
        return self._end - start

    def _chunks_follow(self, chunk: Chunk) -> bool:
        for _ in range(_MAX_HOPS):
            position = self._after(chunk)
            if position >= self._end or self._is_tag(position):
                return True
            chunk = self._at(position)
            if self._is_familiar(position) or is_wav(self._read(position, 12)):
                return True
            if not chunk.name or chunk.start + chunk.size > self._end:
                return position < self._end < self._stated_end == chunk.start + chunk.size
        return False

    def _account_for_rest(self, position: int, has_samples: bool) -> None:
        left = self._end - position
        if not has_samples:
            raise Failure(
                f"{self._path} is truncated or damaged: there is no whole chunk at byte "
                f"{position:,}. Copy it again."
            )
        if is_wav(self._read(position, 12)) and self._length != "header":
            raise Failure(
                f"{self._path} has another WAV file after its samples, at byte {position:,}. Join "
                "the originals with sox, or give --file-format wav:length=header to read the first."
            )
        if self._is_tag(position):
            return
        chunk = self._at(position)
        is_last = self._stated_end == chunk.start + chunk.size  # Or lies beyond the stated end.
        if not (is_last or self._is_familiar(position) or left < 8 or self._length == "header"):
            raise Failure(
                f"{self._path} is damaged: the {left:,} bytes after its samples, from byte "
                f"{position:,}, are no chunk. Copy it again, or give --file-format "
                "wav:length=header to read the samples before them."
            )
        self.warning = f"ends with {left:,} bytes that are no whole chunk, and they are left out"

    def _is_familiar(self, position: int) -> bool:
        """Even if the file ends inside the name, so long as its header expects more."""
        name = self._read(position, 4).lower()
        if len(name) < 4:
            return self._stated_end > self._end and any(n.startswith(name) for n in _FAMILIAR)
        return name in _FAMILIAR

    def _is_tag(self, position: int) -> bool:
        """What taggers, editors and careless writers leave after the last chunk."""
        head, left = self._read(position, 10), self._end - position
        if head[:3] == b"ID3" and len(head) == 10:
            size = 10 + sum(byte << 7 * place for place, byte in enumerate(head[:5:-1]))
            return left - size in (0, _ID3V1_BYTES)
        return (
            head.startswith(b"APETAGEX")
            or (head[:3] == b"TAG" and left == _ID3V1_BYTES)
            or (left < 4 and not head.strip(b"\0\r\n"))
        )

    def _at(self, position: int) -> Chunk:
        header = self._read(position, 8)
        name = header[:4].lower()
        if len(header) < 8 or not _NAME.fullmatch(name):
            return Chunk(b"", position, 0)
        return Chunk(name, position + 8, int.from_bytes(header[4:], "little"))

    def _after(self, chunk: Chunk) -> int:
        position = chunk.start + chunk.size
        if chunk.size % 2:  # A pad byte follows, though some writers leave it out.
            after = self._at(position)
            fits = after.name == b"data" or (after.name and after.start + after.size <= self._end)
            return position if fits else position + 1
        return position

    def _read(self, position: int, count: int) -> bytes:
        count = min(count, self._end - position)
        data = os.pread(self._fd, count, position) if count > 0 else b""
        if len(data) < count:
            raise shrank(self._path, position + len(data))
        return data
