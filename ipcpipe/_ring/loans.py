"""The state behind a block that a user holds. Its array is None once the loan is over."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .._devices.interface import Array, Streams, StreamTracker
from .._protocol.description import Description
from .._protocol.descriptors import Descriptor, Details, Notes, Times


class Owner(Protocol):
    """The core that a block goes back to."""

    closed_because: str | None

    def call(self, step: Callable[[Any], None], argument: Any) -> None: ...


class WritingOwner(Owner, Protocol):
    description: Description

    def publish(self, loan: "WriteLoan") -> None: ...
    def discard(self, loan: "WriteLoan") -> None: ...


class ReadingOwner(Owner, Protocol):
    most_blocks: int  # In the batch that is being waited for.

    def release(self, loan: "ReadLoan") -> None: ...


class LoanSource(Protocol):
    """A reader's dealings with one writer. A block may outlast them."""

    owner: ReadingOwner
    description: Description

    def give_back(self, loan: "ReadLoan") -> None: ...


class Fate(Enum):
    """How a claim ended."""

    PUBLISHED = auto()
    DISCARDED = auto()
    CUT_OFF = auto()  # By the writer's closing.
    GAP = auto()  # No claim, but `rows` that were skipped at this place among the claims.


# Looking a member up in its class takes as long as a call, and a publish would do it often.
PUBLISHED = Fate.PUBLISHED


@dataclass(slots=True)
class Draft:
    """What the user has set for one block of a claim, unchecked until the publish."""

    missing_rows: int = 0
    time_ns: int | None = None
    metadata: dict[str, Any] | None = None
    time_known: bool = True  # Unless `time_ns` is None.


class WriteLoan:
    """`Claims` fills in the fields, since an `__init__` would add 4% to a block's cost."""

    __slots__ = (
        *("array", "count", "drafts", "fate", "first", "loss_mask"),
        *("notes", "owner", "rows", "streams", "times", "tracker"),
    )
    owner: WritingOwner
    first: int
    count: int
    rows: int  # How many to publish.
    array: Array
    tracker: StreamTracker
    streams: Streams
    drafts: dict[int, Draft]  # By place in the claim.
    loss_mask: NDArray[np.bool_] | None
    times: Times | None
    notes: Notes | None  # Those three, checked and encoded.
    fate: Fate | None


class Counts(NamedTuple):
    blocks: int = 0
    rows: int = 0
    missing_rows: int = 0
    dropped_rows: int = 0
    skipped_blocks: int = 0


class ReadLoan:
    __slots__ = (
        *("array", "buffer", "correction", "descriptor", "details", "extended", "first"),
        *("restarted", "skipped_blocks", "source", "stop", "streams", "tracker"),
        *("has_failed", "redelivered"),
    )
    buffer: int  # Which of a lossy reader's private copies it is.
    correction: Counts  # See `counting.py`.

    def __init__(
        self,
        source: LoanSource,
        first: int,
        descriptor: Descriptor,
        array: Array,
        tracker: StreamTracker,
    ) -> None:
        self.source = source
        self.first = first
        self.stop = first + descriptor.blocks
        self.descriptor = descriptor
        self.details: Details | None = None  # None where the descriptor says it all.
        self.array = self.extended = array
        self.tracker = tracker
        self.streams: Streams = {}
        self.restarted = self.redelivered = self.has_failed = False
        self.skipped_blocks = 0

    def set_dropped_rows(self, rows: int) -> None:
        """For a loss that only this reader had, which the writer's descriptor cannot tell of."""
        self.descriptor = self.descriptor._replace(dropped_rows=rows)
