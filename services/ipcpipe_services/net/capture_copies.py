"""Telling a second sighting of one packet from a sender's real repeat.

A capture of several interfaces shows a packet at each place that it passes. Equal bytes prove
nothing, as silence repeats and many senders give every packet the same IP ID. So sightings are
counted: a packet was sent as often as it was seen at the place that saw it most.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import groupby, pairwise

from .capture_fragments import Datagram
from .capture_links import Piece

_REMEMBERED = 16384  # Different packets. One interface's may be written long after another's.
_FEWEST_RUNS = 4


class _Sightings:
    def __init__(self) -> None:
        self._seen: OrderedDict[int, tuple[int, dict[Hashable, int]]] = OrderedDict()

    def is_new(self, packet: Hashable, place: Hashable, times_shown: int = 1) -> bool:
        key = hash(packet)
        sent, counts = self._seen.pop(key, None) or (0, {})
        counts[place] = counts.get(place, 0) + 1
        sent_here = -(-counts[place] // times_shown)
        self._seen[key] = (max(sent, sent_here), counts)
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        return sent_here > sent


def without_copied_fragments(pieces: Iterable[Piece]) -> Iterator[Piece]:
    sightings, latest = _Sightings(), None
    for piece in pieces:
        if piece.is_fragment:
            # A real repeat has the datagram's other fragments in between.
            is_echo, latest = piece == latest, piece
            if is_echo or not sightings.is_new(piece[1:], piece.place):
                continue
        yield piece


class Places:
    """What a capture's first datagrams show about the places where it was taken."""

    def __init__(self, first: list[Datagram], drop_repeats: bool) -> None:
        first = [each for each in first if each.payload]
        self._bursty = {each.place for each in _bursts_also_seen_cut(first)}
        if all(each.place in self._bursty for each in first):
            self._bursty.clear()
        self._times_shown: dict[Hashable, int] = {}
        self.doubtful_repeats = 0  # How often each packet comes, if nothing says why.
        seen = defaultdict(list)
        for each in first:
            seen[each.place, each.was_fragmented].append((each.ip_id, each.payload))
        # Two interfaces look like one place in a switch's mirror, and in older "any" captures.
        for place, packets in seen.items():
            if (times := _usual_run(packets)) > 1:
                if drop_repeats or len({ip_id for ip_id, _ in packets}) > 1:
                    self._times_shown[place] = times
                else:
                    self.doubtful_repeats = times

    def mark_copies(self, datagrams: Iterable[Datagram]) -> Iterator[tuple[Datagram, bool]]:
        sightings = _Sightings()
        for each in datagrams:
            times = self._times_shown.get((each.place, each.was_fragmented), 1)
            # No addresses, since NAT changes them on the way to a container.
            packet = (each.ip_id if len(each.addresses) == 8 else 0, each.ports, each.payload)
            is_new = each.place not in self._bursty and sightings.is_new(packet, each.place, times)
            yield each, not is_new


def _usual_run(packets: list[tuple[int, bytes | None]]) -> int:
    """How many times in a row nearly every packet comes."""
    runs = [len(list(run)) for _, run in groupby(packets)]
    times = Counter(runs).most_common(1)[0][0]
    fitting = sum(run % times == 0 for run in runs)
    return times if fitting >= max(_FEWEST_RUNS, 0.75 * len(runs)) else 1


def _bursts_also_seen_cut(datagrams: list[Datagram]) -> Iterator[Datagram]:
    """A UDP_SEGMENT burst is whole at one interface, and in packets at the next."""
    for burst, packet in pairwise(datagrams):
        whole, part = burst.payload or b"", packet.payload or b""
        is_elsewhere = burst.place != packet.place and burst.ip_id == packet.ip_id
        if is_elsewhere and len(part) < len(whole) and whole.startswith(part):
            yield burst
