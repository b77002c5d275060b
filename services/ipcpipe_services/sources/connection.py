"""What the sources that connect to their sender share.

Some senders drop for a slow client and never say so. A thread therefore receives from the moment
of connecting, while the ring is made, waits for readers or is full, and any drop is ours to count.
"""

import threading
import time
from dataclasses import dataclass

from ..options import FlushOptions, Options, WhenFullOptions
from ..source import Output, Source
from ..stopping import POLL_SECONDS
from ..terminal import log
from .backlog import Backlog
from .dropping import Dropping, LoggingDrops
from .pieces import BlockFiller, Piece

_PAUSE_SECONDS = 2.0


@dataclass(frozen=True)
class _Timeouts:
    connect_timeout: float = 5.0
    idle_timeout: float | None = None


class Connection(Source):
    """A subclass connects, sets `info` and calls `start_receiving`."""

    def __init__(self, name: str, options: Options) -> None:
        self.name = name
        self.timeouts = options.take(_Timeouts)
        self._when_full = options.take(WhenFullOptions).when_full
        self._flush_after = options.take(FlushOptions).flush_after
        self._failure: Exception | None = None

    def receive(self, silent_seconds: float) -> list[Piece]:
        """On the receiving thread, waiting up to about POLL_SECONDS. It raises EOFError for a clean
        end. Anything else that it raises aborts the ring, after the rows that came before."""
        raise NotImplementedError

    def disconnect(self) -> None:
        raise NotImplementedError

    def counters(self) -> dict[str, int]:
        return {}

    def start_receiving(self, *, sender_waits: bool) -> None:
        if self._when_full == "wait" and not sender_waits:
            log.warning("%s drops by itself while we wait, and may not say so", self.name)
        waits = sender_waits if self._when_full is None else self._when_full == "wait"
        self._backlog = Backlog(drops=not waits)
        self._thread = threading.Thread(target=self._keep_receiving, name="receiver", daemon=True)
        self._thread.start()

    def run(self, output: Output) -> None:
        output = LoggingDrops(output)
        if self._when_full == "drop":
            output = Dropping(output, self.info)
        filler = BlockFiller(output, self.info, self._flush_after)
        is_first, shown = True, None
        while not output.is_finished:
            try:
                piece = self._backlog.get(min(max(filler.seconds_left, 0), POLL_SECONDS))
            except EOFError:
                break
            if piece is not None:
                if is_first and time.time_ns() - piece.arrived_ns > 1e9 * _PAUSE_SECONDS:
                    piece.after_pause = True  # It waited for readers, so it is older than it looks.
                is_first = False
                filler.add(piece)
            elif filler.seconds_left <= 0:
                filler.flush()
            if (counters := self.counters()) != shown:
                output.show(shown := counters)
        failure = None if output.is_finished else self._failure
        filler.flush()
        if failure is not None:
            raise failure

    def summary(self) -> dict[str, int]:
        return self.counters()

    def close(self) -> None:
        self._backlog.close()
        self._thread.join()
        self.disconnect()

    def _keep_receiving(self) -> None:
        heard, is_first = time.monotonic(), True
        rate = self.info.sample_rate
        try:
            while not self._backlog.is_closed:
                if not (pieces := self.receive(time.monotonic() - heard)):
                    continue
                rows = sum(len(piece.data) for piece in pieces) // self.info.row_bytes
                pause = time.monotonic() - heard - (rows / rate if rate else 0)
                pieces[0].after_pause = pause > _PAUSE_SECONDS and not is_first
                for piece in pieces:
                    piece.arrived_ns = time.time_ns()
                    self._backlog.put(piece)
                heard, is_first = time.monotonic(), False
        except EOFError:
            pass
        except Exception as error:
            self._failure = error
        finally:
            self._backlog.close()
