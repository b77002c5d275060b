"""Which of the VITA-49 streams on a port is ours, and which context packets speak for it."""

import collections

from ...outcome import Failure
from ...terminal import log
from .vita49_layout import CONTEXT, EXTENSION, NO_ID, Context, Layout

_MOST_STREAMS = 256
_MOST_NAMED = 8


class Streams:
    def __init__(self, chosen: int | None) -> None:
        self.ours, self.is_chosen = chosen, chosen is not None
        self._data_packets: collections.Counter[int] = collections.Counter()
        self._with_signal: set[int] = set()
        self._contexts: dict[int, Context] = {}  # As each stream's data starts.
        self._warned_of: set[int] = set()

    def note_data(self, stream: int, layout: Layout) -> None:
        if self._has_room_for(stream):
            self._data_packets[stream] += 1
            if layout.kind < EXTENSION:
                self._with_signal.add(stream)

    def note_context(self, stream: int, said: Context) -> None:
        if self._has_room_for(stream):
            before = self._contexts.get(stream, Context())
            has_begun = stream in self._data_packets or NO_ID in self._data_packets
            self._contexts[stream] = said.then(before) if has_begun else before.then(said)

    def _has_room_for(self, stream: int) -> bool:
        is_known = stream == self.ours or stream in self._data_packets or stream in self._contexts
        return is_known or len(self._data_packets) + len(self._contexts) < _MOST_STREAMS

    @property
    def first(self) -> int | None:
        """The chosen one, else the first with data, else the first with context."""
        if self.ours is not None:
            return self.ours
        return next(iter(self._data_packets or self._contexts), None)

    @property
    def first_control_kind(self) -> int:
        """Beside signal data, extension data is the sender's own affair, and not samples."""
        return EXTENSION if self.ours in self._with_signal else CONTEXT

    def context_id(self, stream: int | None) -> int | None:
        """Data needs no ID if it is alone on its link, though its context packets have one."""
        if stream != NO_ID:
            return stream
        spare = [each for each in self._contexts if each not in self._data_packets]
        return spare[0] if len(spare) == 1 else None

    def context_of(self, stream: int | None) -> Context:
        context_id = self.context_id(stream)
        return Context() if context_id is None else self._contexts.get(context_id, Context())

    def may_be_ours_with_no_id(self) -> bool:
        """Whether we know our stream only from its context packets."""
        return not self.is_chosen and self.context_id(NO_ID) == self.ours

    @property
    def listed(self) -> str:
        busiest = self._data_packets.most_common(_MOST_NAMED)
        return ", ".join(f"{named(stream)} ({count:,} packets)" for stream, count in busiest)

    @property
    def lacks_ours(self) -> bool:
        return self.is_chosen and bool(self._data_packets) and self.ours not in self._data_packets

    def refuse_if_unclear(self, capture: str) -> None:
        if not self._data_packets:
            raise Failure(f"{capture} has no VITA-49 data packets. Check --framing and --port.")
        if self.lacks_ours or (not self.is_chosen and len(self._data_packets) > 1):
            raise Failure(
                f"{capture} has {'only these' if self.is_chosen else 'several'} VITA-49 streams: "
                f"{self.listed}. Choose one with --framing vita49:stream=ID."
            )

    def pass_over(self, others: list[int]) -> None:
        """These have data of their own, so their context packets never speak for ours."""
        for stream in filter(self._has_room_for, set(others)):
            self._data_packets.setdefault(stream, 1)
        for stream in sorted(set(others) - self._warned_of)[: _MOST_NAMED - len(self._warned_of)]:
            self._warned_of.add(stream)
            log.warning(
                "passing over VITA-49 stream %s, to keep to %s. Choose with --framing "
                "vita49:stream=ID",
                *(named(stream), named(self.ours)),
            )


def named(stream: int | None) -> str:
    return "the one with no ID" if stream in (None, NO_ID) else f"{stream:#x}"
