"""What a source of samples does, and where it puts them."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from .outcome import Summary
from .samples import StreamInfo
from .stopping import Stop

Rows = NDArray[Any]


class Output:
    """Takes a source's blocks one at a time: `claim`, fill, `publish`. A ring, or a socket."""

    first_offset = 0  # Above 0 for a source that was restarted.

    def __init__(self, rows: int, stop: Stop) -> None:
        self.rows = rows  # In a full block.
        self.stop = stop

    @property
    def has_enough(self) -> bool:
        """Whether it has had as much as the user asked for."""
        raise NotImplementedError

    @property
    def is_finished(self) -> bool:
        return self.has_enough or self.stop.requested

    def claim(self) -> Rows | None:
        """Wait for room for a block. None when the source should return. Claiming again before
        `publish` gives the same rows."""
        raise NotImplementedError

    def claim_now(self) -> Rows | None:
        """For a source that cannot wait, and even after a stop. None if there is no room."""
        raise NotImplementedError

    def publish(
        self,
        rows: int,
        *,
        missing_rows: int = 0,
        time_ns: int | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        """Send the first `rows` of the claim, which are in the host's byte order."""
        raise NotImplementedError

    def skip(self, rows: int) -> None:
        """Count rows as dropped before the next block."""
        raise NotImplementedError

    def show(self, counters: Mapping[str, int]) -> None:
        """Running totals, for `status`."""


class Relay(Output):
    """An output in front of another, for subclasses that change something on the way."""

    def __init__(self, output: Output) -> None:
        super().__init__(output.rows, output.stop)
        self._output, self.first_offset = output, output.first_offset

    @property
    def has_enough(self) -> bool:
        return self._output.has_enough

    def claim(self) -> Rows | None:
        return self._output.claim()

    def claim_now(self) -> Rows | None:
        return self._output.claim_now()

    def publish(
        self,
        rows: int,
        *,
        missing_rows: int = 0,
        time_ns: int | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        self._output.publish(rows, missing_rows=missing_rows, time_ns=time_ns, metadata=metadata)

    def skip(self, rows: int) -> None:
        self._output.skip(rows)

    def show(self, counters: Mapping[str, int]) -> None:
        self._output.show(counters)


class Source:
    """Opening one checks all that can be checked, before any ring is made."""

    info: StreamInfo
    default_readers = 0
    block_rows: int | None = None  # If it has a natural length.

    def run(self, output: Output) -> None:
        raise NotImplementedError

    def summary(self) -> Summary:
        return {}

    def close(self) -> None:
        pass


class IncompleteInput(Exception):
    """All that could be sent was sent, so the stream ends cleanly, but the run has failed."""
