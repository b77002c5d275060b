"""The `dump` stage: remembering the stream, and writing a window of it around each trigger."""

import contextvars
import math
import os
import signal
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import ipcpipe

from ...engine.inlet import Inlet, Seat
from ...engine.turns import run_alone
from ...formats.writing import CannotHold, Piece
from ...outcome import BadUsage, Failure
from ...stopping import POLL_SECONDS, Stop, on_signal
from ...terminal import in_units, log
from ..record import Record
from ..record.timeline import Place
from .history import History
from .windows import Windows
from .writer import WindowWriter

_DETECTOR_LAG_SECONDS = 5.0
_LONGEST_SECONDS = 1e9


class Dump(Record):
    """The ring's own thread only copies. Others listen for triggers, and wait for the disk."""

    catches_up = False
    name = "dump"

    def __init__(
        self,
        output: Path | None = None,
        overwrite: bool = False,
        triggers: str | None = None,
        before: float = 0.0,
        after: float = 0.0,
        history: float | None = None,
    ) -> None:
        super().__init__(output, overwrite)
        if not 0 < before + after <= _LONGEST_SECONDS:
            raise BadUsage("stage dump needs a window. Give --before or --after, in seconds.")
        self._seconds = before + after + _DETECTOR_LAG_SECONDS if history is None else history
        if not before <= self._seconds <= 2 * _LONGEST_SECONDS:
            raise BadUsage(
                f"--history {self._seconds:g} cannot hold the {before:g} s before a trigger. Give "
                "that and the detector's delay."
            )
        self._triggers = triggers
        self._windows = Windows(round(before * 1e9), round(after * 1e9))
        self._last_trigger_block = 0.0
        self._is_asked_now = False
        self._writer: WindowWriter | None = None
        self.summary |= dict.fromkeys(("triggers", "written_rows", "unwritten_rows"), 0)
        self.summary["incomplete_windows"] = 0
        if threading.current_thread() is threading.main_thread():
            on_signal(signal.SIGUSR1, self._trigger_now)

    def start(self, source: ipcpipe.Spec) -> None:
        super().start(source)
        rate, most_bytes = self._info.sample_rate, _memory_bytes() // 2
        if rate and (nbytes := self._seconds * rate * self._info.row_bytes) > most_bytes:
            self._series.close()
            raise BadUsage(
                f"{self._seconds:g} s of ring {self.reader.name!r} is {in_units(nbytes, 'B')}, and "
                f"the limit is half of the memory, {in_units(most_bytes, 'B')}. Lower --history."
            )
        self._history = History(round(self._seconds * 1e9), most_bytes, rate)
        self._writer = WindowWriter(self._history, self._windows, self._series)
        self._deaf, self._threads = Stop(), ThreadPoolExecutor(2, "dump")
        self._jobs: list[Future[None]] = [
            self._threads.submit(contextvars.copy_context().run, job)
            for job in (self._writer.run, self._listen)
        ]
        for job in self._jobs:
            job.add_done_callback(self._stop_if_it_failed)

    def finish(self) -> None:
        assert self._writer is not None
        writing, listening = self._jobs
        self._last_trigger_block = time.monotonic()
        while not (listening.done() or writing.done() or self._has_waited_enough()):
            time.sleep(POLL_SECONDS / 5)
        self._deaf.request()
        with suppress(Exception):
            listening.result()
        self._history.end()
        self._threads.shutdown()
        self.summary |= self._writer.summary() | {"files": self._series.count}
        self._series.close()
        try:
            for job in self._jobs:
                job.result()
        except CannotHold as refusal:
            raise self._refused(refusal) from None

    def _stop_if_it_failed(self, job: Future[None]) -> None:
        if job.exception():
            self.reader.stop()

    def _has_waited_enough(self) -> bool:
        """A detector is still at work on the last blocks. In a pipeline, its end is certain."""
        if self.stopped or not self._is_between_blocks:
            return True
        patience = (
            math.inf
            if self.node.end_offset_of(self.reader.name) is not None
            else _DETECTOR_LAG_SECONDS
        )
        return time.monotonic() - self._last_trigger_block > patience

    def _add(self, piece: Piece, place: Place) -> None:
        if place.time_ns is None and place.rate and not self._history.rows:
            log.warning(
                "ring %r has no times, so windows go by when its blocks were published. Unless it "
                "runs in real time, they will hold the wrong rows: give its source a start time.",
                self.reader.name,
            )
        if len(piece.samples):
            self._history.add(piece, place)
            if self._is_asked_now:
                self._trigger_now()

    def _trigger_now(self) -> None:
        """The stream's now, which for a replay is not the clock's."""
        now = None if self._writer is None else self._history.newest_ns()
        self._is_asked_now = now is None
        if now is not None:
            self._windows.add([now])
            self._history.wake()

    def _listen(self) -> None:
        if self._triggers is None:
            return
        seat = Seat(self._triggers, self.name, "cpu", reconnect="on_crash")
        inlet = Inlet(seat, self.node, self._deaf)
        if not run_alone(inlet.open()):
            if not (self.stopped or self.node.is_in_a_pipeline):
                log.warning("ring %r never appeared, so it gave no trigger", self._triggers)
            return
        with inlet.reader as reader:
            while (block := run_alone(inlet.receive())) is not None:
                with block:
                    if block.rows and reader.dtype != "int64":
                        raise Failure(
                            f"ring {reader.name!r} holds {reader.dtype}, and triggers are int64 "
                            "times in nanoseconds. Have the detector publish those."
                        )
                    self._windows.add(block.array.reshape(-1), lost=block.dropped_rows > 0)
                self._last_trigger_block = time.monotonic()
                self._history.wake()
            if self.stopped and self.node.is_in_a_pipeline:
                reader.abort()  # Its place is kept for the next start.


def _memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
