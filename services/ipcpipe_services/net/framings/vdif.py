"""VDIF, bare or behind VTP's sequence number. Each thread of each station is an input."""

from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...options import SampleOptions
from ...outcome import BadUsage, Failure
from ...samples import MAX_CHANNELS, VDIF_ENCODING, SampleFormat, StreamInfo
from ...source import IncompleteInput
from ...terminal import log
from ..packets import Bytes, Mask, Packets, every
from .aligning import Decoded, Pieces
from .base import Framing
from .ids import BY_SOCKET, MAX_INPUTS, parse_ids
from .vdif_layout import (
    EPOCHS,
    FORMAT_BITS,
    INVALID,
    LEGACY,
    LEGACY_BYTES,
    VTP_BYTES,
    WIDENED_BITS,
    FrameFormat,
    unix_seconds,
    widen,
)
from .vdif_sending import VdifSending

_THREADS, _STATIONS, _FRAMES = 1 << 10, 1 << 16, 1 << 24
_MOST_FORMATS = 256
_WATCHED = "where the first seconds ended"
_TOO_MANY_BEYOND = 64  # Frames whose numbers do not fit a second. Fewer may be damaged ones.


class _Headers(NamedTuple):
    rows: NDArray[np.int64] | None  # Of the packets that have the stream's format. None for all.
    second: NDArray[np.int64]  # Since 2000.
    frame: NDArray[np.int64]
    thread: NDArray[np.int64]
    station: NDArray[np.int64]
    is_flagged: Mask


class Vdif(VdifSending):
    is_aligned = always_unpacks = True
    needs_a_format = False
    clash_remedy = (
        "List the senders' IDs with --framing vdif:stations=ID+ID, or give each a socket and "
        "--framing vdif:threads=sockets."
    )

    def __init__(self, threads: str | None = None, stations: str | None = None) -> None:
        self.is_by_socket = threads == BY_SOCKET
        self._threads = None
        if threads is not None and not self.is_by_socket:
            self._threads = parse_ids(threads, "threads", _THREADS)
        self._stations = None if stations is None else _parse_stations(stations)
        if len(self._threads or [0]) * len(self._stations or [0]) > MAX_INPUTS:
            raise ValueError(f"it may have up to {MAX_INPUTS:,} inputs")
        self._formats: Counter[FrameFormat] = Counter()
        self._format: FrameFormat | None = None
        self._stated_rates: Counter[int | None] = Counter()  # By the headers.
        self._heard: Counter[tuple[int, int]] = Counter()  # Stations and threads.
        self._last_frames: dict[int, int] = {}  # The highest frame number of some seconds.
        self._first_frames: set[int] = set()  # The seconds whose frame 0 has been seen.
        self._frames_per_second: int | None = None
        self._rate_is_from, self._may_lack_a_rate = "", False
        self._keeps_packets = self._tells_stations_apart = False
        self._beyond = self._just_beyond = 0
        self._has_warned = self._one_end_will_do = False

    def for_alignment(self, keeps_packets: bool) -> Framing:
        self._keeps_packets = keeps_packets
        return self

    # Before the ring is made.

    def survey_batch(self, packets: Packets) -> None:
        for prefix in (0, VTP_BYTES):
            words = packets.field(prefix + 8, "<u8") & np.uint64(FORMAT_BITS)
            fits = prefix + 8 * (words & np.uint64(0xFFFFFF)).view(np.int64) == packets.lengths
            legacy = (packets.field(prefix, "<u4") & LEGACY).astype(np.uint64)  # A spare bit there.
            kinds, counts = np.unique((words | legacy)[fits], return_counts=True)
            for kind, count in zip(kinds.tolist(), counts.tolist(), strict=True):
                found = FrameFormat(prefix, bool(kind & LEGACY), kind & FORMAT_BITS)
                if found.payload_bytes > 0 and (
                    found in self._formats or len(self._formats) < _MOST_FORMATS
                ):
                    self._formats[found] += count
        if not self._formats:
            return
        self._format = self._formats.most_common(1)[0][0]
        headers = self._read(packets)
        good = ~headers.is_flagged
        rates = packets.field(self._format.prefix_bytes + LEGACY_BYTES, "<u4")
        for word in np.unique((rates if headers.rows is None else rates[headers.rows])[good])[:8]:
            self._stated_rates[self._format.sample_rate_in(int(word))] += 1
        if len(self._heard) < 4 * MAX_INPUTS:
            ids, counts = np.unique(
                (headers.station * _THREADS + headers.thread)[good], return_counts=True
            )
            self._heard.update(
                {
                    divmod(key, _THREADS): n
                    for key, n in zip(ids.tolist(), counts.tolist(), strict=True)
                }
            )
        for second in np.unique(headers.second[good])[:8].tolist():
            frames = headers.frame[headers.second == second]
            self._last_frames[second] = max(self._last_frames.get(second, 0), int(frames.max()))
            self._first_frames |= {second} if frames.min() == 0 else set()

    def note_silence(self) -> None:
        self._one_end_will_do = True

    def end_survey(self, capture: str) -> None:
        self._one_end_will_do = True
        self._may_lack_a_rate = not any(
            second - 1 in self._last_frames for second in self._last_frames
        )

    @property
    def awaited(self) -> str:
        if self._format is None:
            return "a VDIF frame. Check --framing"
        if self._frames_per_second is None and not self._may_lack_a_rate:
            return "the ends of two seconds, which show the rate. --sample-rate would do instead"
        return ""

    def describe(self, stated: SampleOptions) -> StreamInfo | None:
        if stated.format is not None or stated.channels is not None:
            raise BadUsage(
                "VDIF states its own samples, so leave out --format and --channels. To read a "
                "file's bytes as they are, give --file-format raw."
            )
        if (found := self._format) is None:
            return None
        self._check(found)
        rows = Fraction(8 * found.payload_bytes, found.row_bits)
        rate = self._choose_a_rate(stated.sample_rate, rows)
        if rate is None and not self._may_lack_a_rate:
            return None
        self._choose_inputs()
        name = f"{'c' if found.is_complex else 'r'}i{'8' if found.bits < 8 else '16_le'}"
        return StreamInfo(SampleFormat.parse(name), found.channels, rate)

    def _check(self, found: FrameFormat) -> None:
        if self._keeps_packets:
            return
        if (
            found.bits not in WIDENED_BITS
            or found.channels > MAX_CHANNELS
            or 8 * found.payload_bytes % found.row_bits
        ):
            raise Failure(
                f"the VDIF headers say that {found.payload_bytes:,} bytes hold {found.channels:,} "
                f"channels of {found.bits} bits, and only whole rows of 1, 2, 4 or 8 bits are "
                "widened. If the headers are right, --layout packets keeps the bytes as they are."
            )

    def _choose_a_rate(self, given: float | None, rows: Fraction) -> float | None:
        stated = self._stated_rates.most_common(1)[0][0] if self._stated_rates else None
        if given and stated and given != stated and not self._has_warned:
            self._has_warned = True
            log.warning("using --sample-rate %s, though the VDIF headers say %s", given, stated)
        if rate := given or stated:
            self._rate_is_from = "--sample-rate" if given else "the VDIF headers"
            frames = round(Fraction(rate) / rows)
            if not 1 <= frames <= _FRAMES or abs(frames * rows / Fraction(rate) - 1) > 1e-9:
                raise Failure(
                    f"{rate:g} samples a second, from {self._rate_is_from}, are not a whole number "
                    f"of frames of {float(rows):g}. Give the --sample-rate of one channel."
                )
        else:
            ends = [
                last
                for second, last in self._last_frames.items()
                if second + 1 in self._first_frames
            ]
            # The last frames of one second may have been lost.
            if not ends or not (self._one_end_will_do or ends.count(max(ends)) > 1):
                return None
            frames, self._rate_is_from = max(ends) + 1, _WATCHED
        self._frames_per_second = frames
        return float(frames * rows)

    def _choose_inputs(self) -> None:
        # A lone frame is likelier damaged than another station's.
        is_busy = bool(self._heard) and self._heard.most_common(1)[0][1] >= 8
        heard = [key for key, count in self._heard.items() if count > 1 or not is_busy]
        threads = self._threads
        stations = self._stations or sorted({s for s, t in heard if t in (threads or [t])})
        # Some recorders give each thread a station of its own, and then the threads say it all.
        are_shared = len({thread for _, thread in heard}) < len(heard)
        self._tells_stations_apart = self._stations is not None or (
            len(stations) > 1 and are_shared
        )
        if self.is_by_socket:
            return
        if not self._tells_stations_apart:
            self.inputs = threads
        elif threads or self._stations:
            threads = threads or sorted({t for s, t in heard if s in stations}) or [0]
            self.inputs = [
                station * _THREADS + thread for station in stations for thread in threads
            ]

    def label(self, input: int) -> str:
        if self.is_by_socket or not self._tells_stations_apart:
            return str(input)
        station, thread = divmod(input, _THREADS)
        letters = station.to_bytes(2)
        return f"{letters.decode() if letters.isalpha() else station}/{thread}"

    def rows_in(self, payload_bytes: int, row_bytes: int) -> Fraction:
        assert self._format is not None
        rows = Fraction(8 * payload_bytes, self._format.row_bits)
        return Fraction(1) if self._keeps_packets and rows.denominator != 1 else rows

    @property
    def steps_per_second(self) -> Fraction | None:
        return None if self._frames_per_second is None else Fraction(self._frames_per_second)

    def packing(self, one: StreamInfo) -> dict[str, Any]:
        assert self._format is not None
        found = self._format
        return {
            "encoding": VDIF_ENCODING,
            "bits": found.bits,
            "channels": found.channels,
            "complex": found.is_complex,
        }

    def unpacker(self) -> Callable[[Bytes], Bytes]:
        assert self._format is not None
        return partial(widen, bits=self._format.bits)

    def packet_bytes(self, datagram: bytes) -> int | None:
        for prefix in (0, VTP_BYTES):
            size = prefix + 8 * int.from_bytes(datagram[prefix + 8 : prefix + 11], "little")
            words = datagram[prefix + 8 : prefix + 12]
            if (
                size > prefix + LEGACY_BYTES
                and datagram[size + prefix + 8 : size + prefix + 12] == words
                and len(datagram) % size == 0
            ):
                return size
        return None

    # Receiving.

    def decode(self, datagrams: Packets) -> Decoded:
        headers, frames = self._read(datagrams), self._frames_per_second or _FRAMES
        assert self._format is not None
        if not every(fits := headers.frame < frames):
            self._note_frames_beyond(headers.frame[~fits & ~headers.is_flagged], frames)
            rows = np.flatnonzero(fits) if headers.rows is None else headers.rows[fits]
            headers = _Headers._make([rows, *(each[fits] for each in headers[1:])])
        ids: Any = headers.thread
        if self.is_by_socket:
            ids = datagrams.socket
        elif self._tells_stations_apart:
            ids = headers.station * _THREADS + ids
        pieces = Pieces(
            datagrams,
            headers.rows,
            (headers.second * frames + headers.frame).view(np.uint64),
            self._format.samples_at,
            self._format.payload_bytes,
            ids,
            blank=headers.is_flagged if headers.is_flagged.any() else None,
        )
        return Decoded([pieces], bad=len(datagrams) - len(headers.frame))

    def _read(self, packets: Packets) -> _Headers:
        assert self._format is not None
        found, at = self._format, self._format.prefix_bytes
        first, second = (packets.field(at + n, "<i8").astype(np.int64) for n in (0, 8))
        fits = second.view(np.uint64) & np.uint64(FORMAT_BITS) == np.uint64(found.words)
        fits &= (packets.lengths == found.packet_bytes) & (
            first & LEGACY == LEGACY * found.is_legacy
        )
        rows = None if every(fits) else np.flatnonzero(fits)
        if rows is not None:
            first, second = first[rows], second[rows]
        seconds = EPOCHS.take(first >> 56 & 63) + (first & LEGACY - 1)
        thread, station = second >> 48 & _THREADS - 1, second >> 32 & _STATIONS - 1
        return _Headers(
            rows, seconds, first >> 32 & _FRAMES - 1, thread, station, first & INVALID != 0
        )

    def _note_frames_beyond(self, numbers: NDArray[np.int64], frames: int) -> None:
        self._beyond += len(numbers)
        self._just_beyond += int((numbers == frames).sum())
        if self._just_beyond > (self._rate_is_from != _WATCHED) or (
            self._just_beyond and self._beyond >= _TOO_MANY_BEYOND
        ):
            raise IncompleteInput(
                f"there are more VDIF frames in a second than the {frames:,} that follow from "
                f"{self._rate_is_from}, so the rate is wrong. Give the right --sample-rate."
            )

    def time_ns(self, counter: int) -> int | None:
        frames = self._frames_per_second
        second, frame = divmod(counter, frames or _FRAMES)
        if frame and not frames:
            return None
        return unix_seconds(second) * 10**9 + round(Fraction(frame * 10**9, frames or 1))

    def step_remedy(self, ticks: int) -> str:
        return (
            "Frames are missing at even intervals. If they go to other ports, listen to those too."
        )


def _parse_stations(text: str) -> list[int]:
    """Each is a number, or two letters."""
    items = [each.strip() for each in text.split("+")]
    named = [
        str(int.from_bytes(each.encode()))
        if each.isalpha() and each.isascii() and len(each) == 2
        else each
        for each in items
    ]
    return parse_ids("+".join(named), "stations", _STATIONS)
