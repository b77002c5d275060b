"""The frames of a VDIF file, as a source. After damage, it looks for the next good header."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..net.aligned.source import AlignedReplay
from ..net.framings.vdif import Vdif
from ..net.framings.vdif_layout import FORMAT_BITS, LEGACY, VTP_BYTES, FrameFormat
from ..net.packets import Packets, field
from ..options import Options
from ..outcome import Failure, Summary
from ..stopping import Stop

_BATCH_BYTES, _MOST_FRAMES = 4 << 20, 256
_LONGEST_FRAME = 16 << 20


class VdifFiles(AlignedReplay):
    usual_window = (4096, 256 << 20)  # A recorder may write one thread at a time, in long runs.

    def __init__(self, paths: list[Path], framing: Vdif, options: Options, stop: Stop) -> None:
        super().__init__(framing, options, str(paths[0]))
        self._paths, self._stop = paths, stop
        formats = []
        for path in paths:
            with path.open("rb") as file:
                formats.append(_Frames(file, path, stop).format)
            if formats[-1] != formats[0]:
                raise Failure(
                    f"{path} has other frames than {paths[0]}. Replay each kind by itself."
                )
        self.survey(self._frames, stop)

    def summary(self) -> Summary:
        return super().summary() | ({"files": len(self._paths)} if len(self._paths) > 1 else {})

    def _frames(self) -> Iterator[Packets]:
        for path in self._paths:
            with path.open("rb") as file:
                yield from _Frames(file, path, self._stop)


class _Frames:
    def __init__(self, file: BinaryIO, path: Path, stop: Stop) -> None:
        self._file, self._stop = file, stop
        self.format = self._first_format(path)

    def _read(self, nbytes: int, at: int) -> bytes:
        return os.pread(self._file.fileno(), nbytes, at)

    def _format_at(self, at: int, prefix: int) -> FrameFormat:
        head = self._read(16, at + prefix)
        words = int.from_bytes(head[8:], "little") & FORMAT_BITS
        return FrameFormat(prefix, bool(int.from_bytes(head[:4], "little") & LEGACY), words)

    def _first_format(self, path: Path) -> FrameFormat:
        """One that the next header, or the end of the file, bears out."""
        size = os.fstat(self._file.fileno()).st_size
        for prefix in (0, VTP_BYTES):  # Saved from UDP, a frame may follow its number.
            found = self._format_at(0, prefix)
            if 0 < found.payload_bytes <= _LONGEST_FRAME:
                later = (self._format_at(n * found.packet_bytes, prefix) for n in (1, 2, 3))
                if size == found.packet_bytes or found in later:
                    return found
        raise Failure(
            f"{path} does not start with whole VDIF frames. If it was cut in the middle of one, "
            "remove the bytes before the next. If it is bare samples, give --file-format raw."
        )

    def __iter__(self) -> Iterator[Packets]:
        """What lies between good frames is given as empty packets, to be counted as bad."""
        size, at = self.format.packet_bytes, 0
        most = max(1, min(_MOST_FRAMES, _BATCH_BYTES // size))
        while data := self._read(most * size, at):
            frames = np.frombuffer(data, np.uint8, len(data) // size * size).reshape(-1, size)
            words = field(frames, self.format.prefix_bytes + 8, "<u8") & np.uint64(FORMAT_BITS)
            is_good = words == np.uint64(self.format.words)
            count = len(frames) if is_good.all() else int(is_good.argmin())
            end = at + count * size
            following = self._next_header(end) if len(frames) else None
            if following is not None and (following - end) % size:
                # Bytes are missing or added, perhaps inside the last frame, which may then hide
                # the next one's header.
                count = max(0, count - 1)
                following = self._next_header(at + count * size + 1) or following
            if count:
                yield Packets(frames[:count], np.full(count, size))
            skipped = (at + len(data) if following is None else following) - at - count * size
            if skipped > 0:
                yield Packets.of([b""] * min(-(-skipped // size), _MOST_FRAMES))
            if following is None:
                return
            at = following

    def _next_header(self, start: int) -> int | None:
        """At `start` or later. One that is out of its turn must be borne out by the next."""
        found, size = self.format, self.format.packet_bytes
        if self._format_at(start, found.prefix_bytes).words == found.words:
            return start
        length, lead = (found.words & 0xFFFFFF).to_bytes(3, "little"), found.prefix_bytes + 8
        end = os.fstat(self._file.fileno()).st_size
        for base in range(start, end, _BATCH_BYTES):
            if self._stop.requested:
                raise InterruptedError
            data, at = self._read(_BATCH_BYTES + 2, base + lead), -1
            while (at := data.find(length, at + 1)) >= 0:
                places = [each for each in (base + at, base + at + size) if each != end]
                if all(self._format_at(each, found.prefix_bytes) == found for each in places):
                    return base + at
        return None
