"""What a source of samples does, and where it puts them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .outcome import Summary
from .samples import StreamInfo
from .stopping import Stop

Rows = NDArray[Any]
LossMask = NDArray[np.bool_]  # By packet time and input. True where rows are lacking.
ByInput = Mapping[str, list[int]]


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

    def claim_ahead(self) -> Rows | None:
        """One more, after those that are claimed. None if there is no room, or no such thing.
        `claim` gives the oldest, and `publish` sends that."""
        return None

    def give_back(self) -> None:
        """All that is claimed and not published."""

    def publish(
        self,
        rows: int,
        *,
        missing_rows: int = 0,
        time_ns: int | None = None,
        metadata: dict[str, Any] | None = None,
        loss_mask: LossMask | None = None,
    ) -> None:
        """Send the first `rows` of the claim, which are in the host's byte order.

        A `loss_mask` covers just those rows, and takes the place of `missing_rows`."""
        raise NotImplementedError

    def skip(self, rows: int) -> None:
        """Count rows as dropped before the next block."""
        raise NotImplementedError

    def show(self, counters: Mapping[str, int], by_input: ByInput | None = None) -> None:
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
        loss_mask: LossMask | None = None,
    ) -> None:
        self._output.publish(
            rows, missing_rows=missing_rows, time_ns=time_ns, metadata=metadata, loss_mask=loss_mask
        )

    def skip(self, rows: int) -> None:
        self._output.skip(rows)

    def show(self, counters: Mapping[str, int], by_input: ByInput | None = None) -> None:
        self._output.show(counters, by_input)


class Source:
    """Opening one checks all that can be checked, before any ring is made."""

    info: StreamInfo
    default_readers = 0
    block_rows: int | None = None  # If it has a natural length.

    def run(self, output: Output) -> None:
        raise NotImplementedError

    def claims_for(self, block_rows: int) -> int:
        """How many blocks it would like to have open at once."""
        return 1

    def summary(self) -> Summary:
        return {}

    def close(self) -> None:
        pass


class IncompleteInput(Exception):
    """All that could be sent was sent, so the stream ends cleanly, but the run has failed."""
