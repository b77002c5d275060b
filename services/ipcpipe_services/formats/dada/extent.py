"""Where a DADA file's samples end, and whether they start where HDR_SIZE says."""

from dataclasses import dataclass
from pathlib import Path

from ...outcome import Failure
from ...terminal import log
from ..joined import joined_at
from .header import MAX_BYTES, is_header

_FEW_BYTES = 16


@dataclass(frozen=True)
class Extent:
    path: Path
    head: bytes  # The file's first MAX_BYTES.
    start: int
    is_users_start: bool
    nbytes: int  # From `start` to the end of the file.
    file_size: int  # 0 if the header gives none.
    overlap: int

    @property
    def _stated_sizes(self) -> list[int]:
        """Writers differ on whether FILE_SIZE includes the header and the overlap."""
        sizes = (self.file_size, self.file_size - self.start, self.file_size + self.overlap)
        return [size for size in sizes if size >= 0 and self.file_size]

    @property
    def is_as_stated(self) -> bool:
        return self.nbytes in self._stated_sizes

    def whole_bytes(self, unit_bytes: int, unit: str) -> int:
        """The bytes that fill whole rows, or whole heaps."""
        rest = self.nbytes % unit_bytes
        if rest or not self.is_as_stated:
            if not (self.is_users_start or self.is_as_stated):
                self._check_header_length()
            if self.nbytes < self.file_size:
                log.warning(
                    "%s has %s of the %s bytes that FILE_SIZE says: it is the last of its "
                    "observation, or was cut short%s",
                    self.path,
                    f"{self.nbytes:,}",
                    f"{self.file_size:,}",
                    f". Leaving out {rest:,} bytes after its last whole {unit}" if rest else "",
                )
                return self.nbytes - rest
            if self.file_size and not self.is_as_stated:
                raise self._too_long()
        if rest:
            raise Failure(
                f"{self.path} has {rest:,} bytes after its last whole {unit}: it is truncated, or "
                "its header is wrong. If the header is right, cut a copy with "
                f"`truncate -s -{rest}`."
            )
        return self.nbytes

    def _check_header_length(self) -> None:
        """An editor that adds or removes a character moves every sample."""
        extra = self.nbytes - self.file_size
        if self.file_size and extra > 0 and self.head[self.start - 1 :][: extra + 1].isspace():
            raise self._moved_to(self.start + extra)  # It is padded with spaces.
        text_end = self.head.find(b"\0")
        if not 0 <= text_end < self.start:
            return
        padding_end = len(self.head) - len(self.head[text_end:].lstrip(b"\0"))
        for size in self._stated_sizes:
            start = self.start + self.nbytes - size
            has_moved = start > self.start or padding_end < self.start
            # Samples may start with zeros too. If those are many, a short file is just short.
            is_likely = self.nbytes > self.file_size or padding_end - start < _FEW_BYTES
            if text_end < start <= min(padding_end, MAX_BYTES - 1) and has_moved and is_likely:
                raise self._moved_to(start)
        if text_end + _FEW_BYTES < padding_end < self.start and self.head[self.start - 1]:
            log.warning(
                "%s has bytes other than padding at the end of its header. If an edit shortened "
                "that, give its length: --file-format dada:hdr-size=N",
                self.path,
            )

    def _moved_to(self, start: int) -> Failure:
        return Failure(
            f"{self.path} seems to have a header of {start:,} bytes, not {self.start:,}: an edit "
            "may have changed its length. Give the right one, such as --file-format "
            f"dada:hdr-size={start}."
        )

    def _too_long(self) -> Failure:
        with self.path.open("rb") as file:
            for size in self._stated_sizes:
                if size < self.nbytes:
                    file.seek(self.start + size)
                    if is_header(file.read(4096)):
                        return joined_at(self.path, self.start + size)
        return Failure(
            f"{self.path} has {self.nbytes:,} bytes of samples, and FILE_SIZE says "
            f"{self.file_size:,}. Copy it again or, if its recorder wrote on past FILE_SIZE, give "
            "--file-format dada:file-size=0."
        )
