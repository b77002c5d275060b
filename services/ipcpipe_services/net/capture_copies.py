"""Telling a second sighting of one packet from a sender's real repeat.

A capture of several interfaces shows a packet at each place that it passes. Equal bytes prove
nothing, as silence repeats and many senders give every packet the same IP ID. So sightings are
counted: a packet was sent as often as it was seen at the place that saw it most.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import groupby, permutations

from .capture_fragments import Datagram
from .capture_links import Piece, Place

_REMEMBERED = 16384  # Different packets. One interface's may be written long after another's.
_FEWEST_RUNS = 4
_DISTINCTIVE_BYTES = 32

_Packet = tuple[int, bytes]  # Its IP ID and its payload.


class _Sightings:
    def __init__(self) -> None:
        self._seen: OrderedDict[int, tuple[int, dict[Hashable, int]]] = OrderedDict()

    def is_new(self, packet: Hashable, place: Hashable, times_shown: int = 1) -> bool:
        key = hash(packet)
        sent, counts = self._seen.pop(key, (0, {}))
        counts[place] = counts.get(place, 0) + 1
        sent_here = -(-counts[place] // times_shown)
        self._seen[key] = (max(sent, sent_here), counts)
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        return sent_here > sent


def mark_copied_fragments(pieces: Iterable[Piece]) -> Iterator[tuple[Piece, bool]]:
    sightings, latest = _Sightings(), None
    for piece in pieces:
        is_copy = False
        if piece.is_fragment:
            # A real repeat has the datagram's other fragments in between.
            is_echo, latest = piece == latest, piece
            is_copy = is_echo or not sightings.is_new(piece[1:], piece.place)
        yield piece, is_copy


class Places:
    """What a capture's first datagrams show about the places where it was taken."""

    def __init__(self, first: list[Datagram], drop_repeats: bool) -> None:
        seen: dict[tuple[Place, bool], list[_Packet]] = defaultdict(list)
        for each in first:
            if each.payload:
                seen[each.place, each.was_fragmented].append((_id_of(each), each.payload))
        self._times_shown: dict[tuple[Place, bool], int] = {}
        self.doubtful_repeats = 0  # How often each packet comes, if nothing says why.
        self.is_doubt_of_interfaces = False  # Those may not even have been on one wire.
        self._bursty: set[Place] = set()  # They see bursts whole that another place sees cut up.
        for here, there in permutations(seen, 2):
            if _has_burst_of(seen[here], seen[there]):
                self._bursty.add(here[0])
            elif here[0].may_be_several and here[1] == there[1]:
                times = _times_as_often(seen[here], seen[there])
                self._times_shown[here] = max(times, self._times_shown.get(here, 1))
        if all(place in self._bursty for place, _ in seen):
            self._bursty.clear()
        # Two interfaces also look like one place in a switch's mirror.
        for here, packets in seen.items():
            times = _usual_run(packets)
            if times >= 2 * self._times_shown.get(here, 1) and here[0] not in self._bursty:
                if drop_repeats or len({ip_id for ip_id, _ in packets}) > 1:
                    self._times_shown[here] = times
                else:
                    self.doubtful_repeats = times // self._times_shown.get(here, 1)
                    self.is_doubt_of_interfaces |= here[0].may_be_several

    def mark_copies(self, datagrams: Iterable[Datagram]) -> Iterator[tuple[Datagram, bool]]:
        sightings = _Sightings()
        for each in datagrams:
            times = self._times_shown.get((each.place, each.was_fragmented), 1)
            # No addresses, since NAT changes them on the way to a container.
            packet = (_id_of(each), each.ports, each.payload)
            is_new = each.place not in self._bursty and sightings.is_new(packet, each.place, times)
            yield each, not is_new


class BurstEchoes:
    """Watches for a burst that is followed by its own packets, where `Places` could not tell."""

    def __init__(self) -> None:
        self.were_found = False
        self._burst, self._ip_id, self._echoed = b"", 0, 0

    def note(self, ip_id: int, payload: bytes) -> None:
        burst = self._burst
        is_next = len(payload) < len(burst) and burst.startswith(payload, self._echoed)
        if not is_next or (not self._echoed and ip_id != self._ip_id):
            self._burst, self._ip_id, self._echoed = payload, ip_id, 0
            return
        self._echoed += len(payload)
        if self._echoed == len(burst):
            # Silence, or a steady tone, could add up by chance.
            repeats_itself = burst.find(burst[:_DISTINCTIVE_BYTES], 1) > 0
            may_be_chance = repeats_itself or len(burst) < 2 * _DISTINCTIVE_BYTES
            self.were_found |= ip_id != self._ip_id or not may_be_chance


def _id_of(datagram: Datagram) -> int:
    """IPv6 has one only while it is in fragments."""
    return datagram.ip_id if len(datagram.addresses) == 8 else 0


def _usual_run(packets: list[_Packet]) -> int:
    """How many times in a row nearly every packet comes."""
    runs = [len(list(run)) for _, run in groupby(packets)]
    times = Counter(runs).most_common(1)[0][0]
    fitting = sum(run % times == 0 for run in runs)
    return times if fitting >= max(_FEWEST_RUNS, 0.75 * len(runs)) else 1


def _times_as_often(here: list[_Packet], there: list[_Packet]) -> int:
    """Of the packets that both places saw."""
    shared = set(here) & set(there)
    ours, theirs = (sum(packet in shared for packet in each) for each in (here, there))
    return round(ours / theirs) if theirs >= _FEWEST_RUNS else 1


def _has_burst_of(here: list[_Packet], there: list[_Packet]) -> bool:
    """A UDP_SEGMENT or GRO burst is whole at one interface, and in packets at another."""
    payloads, packets = {payload for _, payload in there}, set(there)
    return any(
        all(burst[at : at + len(part)] in payloads for at in range(0, len(burst), len(part)))
        for burst_id, burst in set(here)
        if burst not in payloads
        for part_id, part in packets
        if part_id == burst_id and burst.startswith(part)
    )
