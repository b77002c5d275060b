"""The one reader of a ring that pages are watching. It has a thread, since copies take time."""

import json
import secrets
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import ipcpipe

from ...outcome import Summary, describe
from ...samples import RESTARTED
from ..rates import RateMeter
from .contents import contents_of, number
from .graph import LABEL
from .pictures import Look, Picture, can_draw, draw

FRAME_SECONDS = 0.1
_BYTES_PER_SECOND = 64 << 20
_BLOCKS_PER_SECOND = 250
_PACE_SECONDS = 0.5
_SHARE_OF_A_CORE = 0.1
_WAIT_SECONDS = 0.025
_RETRY_SECONDS = 0.25
_STARVED_SECONDS = 3.0
_MOST_LINES = 32
_STARVED = (
    "The writer overwrites each block before it can be copied. Give the ring more slots, or "
    "smaller blocks."
)


def pack(picture: Picture) -> bytes:
    """The header's length, the header as JSON, and the data, which starts at a multiple of 4."""
    header = json.dumps(picture.header, allow_nan=False).encode()
    header += b" " * (-len(header) % 4)
    return struct.pack("<I", len(header)) + header + picture.data


class Tap:
    """It calls `deliver` from its thread, with a packed frame for each of the `channels`."""

    def __init__(
        self, ring: str, channels: frozenset[int], deliver: Callable[[dict[int, bytes]], None]
    ) -> None:
        self.channels = channels
        self._ring, self._deliver = ring, deliver
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"view {ring}", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """It does not wait: the reader leaves within a look."""
        self._closing.set()

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        while not self._closing.is_set():
            pause = _RETRY_SECONDS
            try:
                with ipcpipe.attach(
                    self._ring, timeout=0, label=LABEL, device="cpu", latest=True
                ) as reader:
                    self._follow(reader)
            except (ipcpipe.RingTimeout, ipcpipe.EndOfStream, ipcpipe.WriterLost):
                pass  # The survey tells the page. A new writer may come.
            except Exception as error:  # One odd ring must not take the page from the others.
                self._complain(describe(error))
                pause = 2.0
            self._closing.wait(pause)

    def _follow(self, reader: ipcpipe.Reader) -> None:
        stream, drawn_for, drawn_at = _Stream(reader), self.channels, 0.0
        while not self._closing.is_set():
            began, worked = time.monotonic(), time.thread_time()
            try:
                copied = stream.advance()
            except (ipcpipe.EndOfStream, ipcpipe.WriterLost):
                if stream.is_new:
                    self._deliver(stream.frames(self.channels))
                raise
            channels, now = self.channels, time.monotonic()
            if now - drawn_at >= FRAME_SECONDS and (stream.is_new or channels != drawn_for):
                self._deliver(stream.frames(channels))
                drawn_for, drawn_at = channels, now
            if not copied and stream.is_starved():
                self._complain(_STARVED)
            period = max(
                copied / _BYTES_PER_SECOND,
                (time.thread_time() - worked) / _SHARE_OF_A_CORE,
                1 / _BLOCKS_PER_SECOND if stream.is_worth_following() else FRAME_SECONDS,
            )
            self._closing.wait(began + period - time.monotonic())

    def _complain(self, problem: str) -> None:
        frame = pack(Picture({"kind": "problem", "ring": self._ring, "problem": problem}))
        self._deliver(dict.fromkeys(self.channels, frame))


class _Stream:
    """One writer's blocks: the newest, and what the earlier ones have said."""

    def __init__(self, reader: ipcpipe.Reader) -> None:
        self._reader = reader
        self._contents = contents_of(reader.shape, reader.dtype, reader.metadata)
        self._block: ipcpipe.ReadBlock | None = None
        self.is_new = False
        self._run = secrets.token_hex(4)  # A page leaves a gap where this changes.
        self._frequency = number(reader.metadata.get("frequency"))
        self._frequencies: list[object] = []  # Of each input, if they differ.
        self._is_tuning_sure, self._next_seq = True, 0
        self._came = self._drawn = time.time()
        self._checked, self._blocks_then = time.monotonic(), reader.status().blocks
        self._pace = RateMeter(_PACE_SECONDS, self._checked, self._blocks_then)

    def advance(self) -> int:
        """Wait briefly for a newer block. Returns its size in bytes."""
        try:
            block = self._reader.receive(_WAIT_SECONDS)
        except ipcpipe.RingTimeout:
            return 0
        self._note(block)
        if not block.rows:
            block.release()
            return 0
        if self._block is not None:
            self._block.release()
        self._block, self.is_new, self._came = block, True, time.time()
        return int(block.array.nbytes)

    def is_worth_following(self) -> bool:
        """Whether to take every block, and not just those that are drawn, so as to miss no retune.

        A faster stream's blocks would be skipped anyway. And if it is filled on the GPU, each one
        that we take costs its writer a download.
        """
        blocks_per_second = self._pace.bytes_per_second  # This meter's total is of blocks.
        return self._is_tuned and blocks_per_second < _BLOCKS_PER_SECOND

    @property
    def _is_tuned(self) -> bool:
        return self._frequency is not None or bool(self._frequencies)

    def is_starved(self) -> bool:
        """Whether blocks have long been published and none has come. True only now and then."""
        if time.monotonic() - self._checked < _STARVED_SECONDS:
            return False
        before = self._blocks_then
        self._checked, self._blocks_then = time.monotonic(), self._reader.status().blocks
        return self._next_seq <= before < self._blocks_then - self._reader.slots

    def _note(self, block: ipcpipe.ReadBlock) -> None:
        metadata = block.metadata
        self._is_tuning_sure &= block.seq == self._next_seq
        self._next_seq = block.seq + 1
        self._pace.update(time.monotonic(), self._next_seq)
        if "frequency" in metadata:
            self._frequency, self._is_tuning_sure = number(metadata["frequency"]), True
            several = metadata.get("frequencies")
            self._frequencies = several if isinstance(several, list) else []
        if metadata.get(RESTARTED):
            self._run = secrets.token_hex(4)

    def frames(self, channels: frozenset[int]) -> dict[int, bytes]:
        block, contents = self._block, self._contents
        self.is_new = False
        if block is None:
            return {}
        lines = min(_MOST_LINES, max(1, round((self._came - self._drawn) / FRAME_SECONDS)))
        self._drawn = self._came
        frames, about = {}, self._about(block)
        for asked in channels:
            channel = asked if can_draw(contents, asked) else 0
            frequency = self._frequency
            if len(self._frequencies) == contents.channels and channel >= 0:
                frequency = number(self._frequencies[channel])
            look = Look(block.array, block.offset, block.missing_rows > 0, frequency, lines)
            header, data = draw(contents, look, channel)
            with suppress(ValueError):  # The range of an image was too large for a number.
                frames[asked] = pack(Picture(header | about | {"channel": channel}, data))
        return frames

    def _about(self, block: ipcpipe.ReadBlock) -> Summary:
        contents, ring = self._contents, self._reader.status()
        return {
            "ring": self._reader.name,
            "run": self._run,
            "seq": block.seq,
            "time": self._came,
            "seconds": block.rows / contents.rate if contents.rate else None,
            # Totals, so that a page which misses frames misses no loss.
            "rows_lost": ring.dropped_rows + ring.missing_rows,
            "rows_due": ring.dropped_rows + ring.rows,
            "is_tuning_sure": self._is_tuning_sure,
            "holds": contents.kind,
            "channels": contents.channels,
            "may_be_spectra": contents.may_be_spectra,
            "names": contents.names,
            "note": contents.note,
        }
