"""Packets into blocks, with no socket: against a model, and case by case."""

import struct

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ipcpipe
from ipcpipe_services.net.framings import make_framing
from ipcpipe_services.net.framings.vita49 import Vita49
from ipcpipe_services.net.framings.vita49_layout import Context, Layout
from ipcpipe_services.net.ingest import FramedIngest
from ipcpipe_services.net.open_block import OpenBlock
from ipcpipe_services.net.packet_counters import PacketCounters
from ipcpipe_services.net.packets import Packets
from ipcpipe_services.net.raw_ingest import RawIngest
from ipcpipe_services.options import SampleOptions
from ipcpipe_services.samples import SampleFormat, StreamInfo
from ipcpipe_services.sources.paced_writer import PacedWriter
from ipcpipe_services.stopping import Stop

WINDOW = 8
quick = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


class Rig:
    """Each packet is two rows that both hold its value. `feed` scatters as a socket does."""

    def __init__(self, name, places=10, slots=1024, framing="type=u32le"):
        self.writer = ipcpipe.create(name, (2 * places + 1, 1), "i4", slots=slots, device="cpu")
        self.reader, self.counts = ipcpipe.attach(name), PacketCounters()
        info, paced = (
            StreamInfo(SampleFormat.parse("ri32_le")),
            PacedWriter(self.writer, Stop(), None, None),
        )
        block = OpenBlock(paced, info, self.counts, may_wait=False)
        if framing == "raw":
            self.ingest = RawIngest(block, self.counts)
            return
        self.framing = make_framing(framing.replace("type", "counter:header=4,offset=0,type"))
        self.framing.describe(SampleOptions("ri32_le", 1, 1e6))
        self.ingest = FramedIngest(block, self.counts, self.framing, WINDOW)

    def feed(self, packets, batch_size=256):
        while packets:
            landing = self.ingest.landing()
            count = min(batch_size, len(landing.payloads) if landing else batch_size)
            some, packets = packets[:count], packets[count:]
            data = np.full((len(some), 200), 0xEE, np.uint8)
            for row, packet in zip(data, some, strict=True):
                row[: len(packet)] = list(packet)
            if landing:
                width = landing.payloads.shape[1]
                part = slice(landing.header_bytes, landing.header_bytes + width)
                landing.payloads[: len(some)], data[:, part] = data[:, part], 0xDD
            self.ingest.take(Packets(data, np.array([len(each) for each in some]), landing))

    def end(self):
        """Each packet's value by its place, with 0 where it was zero-filled."""
        self.ingest.finish()
        self.writer.close()
        rows, self.metadata = [], []
        with self.reader:
            for block in self.reader:
                marked = np.zeros(block.rows, bool)
                for start, count in block.metadata.get("missing", []):
                    marked[start : start + count] = True
                assert marked.sum() == block.missing_rows
                assert not block.array[marked].any()
                rows += ["drop"] * 2 * bool(block.dropped_rows) + block.array[:, 0].tolist()
                self.metadata.append(block.metadata)
        self.rows = rows
        return rows[::2]

    def assert_reconciles(self):
        counts, totals = self.counts, self.writer.totals
        placed = (
            counts.packets - counts.late_packets - counts.duplicate_packets - counts.bad_packets
        )
        assert totals.rows - totals.missing_rows == 2 * (placed - counts.overrun_packets)
        assert totals.rows + totals.dropped_rows == 2 * (placed + counts.missing_packets)


def packet(counter, value=None, layout="<I"):
    value = counter + 1 if value is None else value
    return struct.pack(layout, counter).ljust(4, b"\0") + struct.pack("<ii", value, value)


def run(name, packets, batch_size=256, **options):
    rig = Rig(name, **options)
    rig.feed([packet(each) if isinstance(each, int) else each for each in packets], batch_size)
    values = rig.end()
    assert rig.rows[::2] == rig.rows[1::2]
    rig.assert_reconciles()
    return values, rig.counts


@quick
@given(st.integers(0, 2**32), st.sampled_from([1, 3, 10, 64]), st.sampled_from([1, 2, 7, 256]))
def test_loss_reordering_duplicates_and_strays_match_the_model(name, seed, places, batch_size):
    rng, count = np.random.default_rng(seed), 150
    first, step = int(rng.integers(65000, 65536)), int(rng.choice([1, 3]))
    kept = [n for n in range(count) if n in (0, count - 1) or n % 3 == 0 or rng.random() > 0.15]
    order = [0, *sorted(kept[1:], key=lambda n: n + rng.random() * (WINDOW - 3))]
    packets, expected = [], PacketCounters(missing_packets=count - len(kept))
    for number in order:
        packets.append(packet((first + number * step) % 65536, number + 1, ">H"))
        fault = rng.random()
        if fault < 0.1:
            packets.append(packets[-1])
            expected.duplicate_packets += 1
        elif fault < 0.2:
            wild = (first + (number + int(rng.integers(50, 5000))) * step) % 65536
            packets.append(packet(wild, 999, ">H") if fault < 0.15 else b"noise")
            expected.bad_packets += 1
    expected.packets = len(packets)
    values, counts = run(
        name, packets, batch_size, places=places, framing=f"type=u16be,step={step}"
    )
    assert values == [n + 1 if n in kept else 0 for n in range(count)]
    assert counts == expected


@quick
@given(
    st.lists(st.integers(0, 40) | st.integers(0, 2**32 - 1) | st.binary(max_size=16)),
    st.integers(1, 9),
    st.integers(1, 4),
)
def test_any_packets_at_all_reconcile(name, packets, batch_size, slots):
    rig = Rig(name, places=3, slots=slots)
    packets = [packet(each, 1) if isinstance(each, int) else each for each in [0, *packets]]
    rig.feed(packets, batch_size)
    rig.ingest.finish()
    rig.reader.close()
    rig.writer.close()
    assert rig.counts.packets == len(packets)
    rig.assert_reconciles()


@pytest.mark.parametrize("batch_size", [1, 5, 256])
class TestCases:
    def test_a_packet_past_the_window_is_late(self, name, batch_size):
        values, counts = run(name, [0, *range(3, 30), 1, 2, 30], batch_size)
        assert values == [1, 0, 0, *range(4, 32)]
        assert (counts.missing_packets, counts.late_packets) == (2, 2)

    def test_a_long_gap_is_filled(self, name, batch_size):
        values, counts = run(name, [0, 1, 100, 101], batch_size)
        assert values == [1, 2, *[0] * 98, 101, 102]
        assert counts.missing_packets == 98

    def test_a_huge_gap_is_a_drop_and_no_zeros(self, name, batch_size):
        values, counts = run(name, [0, 1, 10**7 + 2, 10**7 + 3], batch_size)
        assert values == [1, 2, "drop", 10**7 + 3, 10**7 + 4]
        assert counts.missing_packets == 10**7

    @pytest.mark.parametrize("first_run", [range(30), range(5, 35), range(10**6, 10**6 + 30)])
    def test_a_restart_is_followed(self, name, batch_size, first_run):
        values, counts = run(name, [*first_run, *range(20)], batch_size)
        assert values == [n + 1 for n in [*first_run, *range(20)]]
        assert counts == PacketCounters(packets=50, sender_restarts=1)

    def test_a_short_burst_of_duplicates_is_no_restart(self, name, batch_size):
        values, counts = run(name, [*range(20), *range(10, 15), *range(20, 25), 23, 24], batch_size)
        assert values == list(range(1, 26))
        assert counts == PacketCounters(packets=32, duplicate_packets=7)

    def test_a_full_ring_drops_whole_blocks(self, name, batch_size):
        values, counts = run(name, range(45), batch_size, slots=2)
        assert values == list(range(1, 21))
        assert counts == PacketCounters(packets=45, overrun_packets=25)

    def test_more_holes_than_a_blocks_metadata_holds(self, name, batch_size):
        values, _ = run(name, range(0, 1999, 2), batch_size, places=1500)
        assert values == [0 if n % 2 else n + 1 for n in range(1999)]

    def test_a_stray_first_packet_of_another_size(self, name, batch_size):
        rig = Rig(name)
        rig.feed([packet(7) + packet(7)[4:], *map(packet, range(20))], batch_size)
        assert rig.end() == [8, 8, *range(1, 21)]
        assert rig.metadata[1]["sender_restarted"]


def test_a_flush_gives_a_hole_one_period_to_fill(name):
    rig = Rig(name)
    rig.feed([packet(n) for n in (0, 1, 3, 5)])
    rig.ingest.flush()
    assert rig.writer.totals.rows == 4
    rig.feed([packet(2)])
    rig.ingest.flush()
    assert rig.writer.totals.rows == 12
    assert rig.end() == [1, 2, 3, 4, 0, 6]


@quick
@given(st.lists(st.sampled_from([0, 3, 8, 8, 8, 100])), st.integers(1, 9))
def test_raw_packets_of_any_length_are_one_stream(name, lengths, batch_size):
    data = np.random.default_rng(0).bytes(sum(lengths))
    ends, rig = np.cumsum(lengths), Rig(name, framing="raw")
    rig.feed([data[end - n : end] for n, end in zip(lengths, ends, strict=True)], batch_size)
    rig.end()
    assert np.array(rig.rows, "<i4").tobytes() == data[: len(data) // 4 * 4]
    assert rig.counts == PacketCounters(packets=len(lengths))


def vita(number, picoseconds, stream=1, trailer=b"TAIL"):
    word = 0x14600008 | number % 16 << 16
    seconds, picoseconds = divmod(picoseconds, 10**12)
    header = struct.pack(">IIIQ", word, stream, 1_700_000_000 + seconds, picoseconds)
    return header + struct.pack("<ii", number + 1, number + 1) + trailer


def test_vita49_sees_a_loss_of_16_through_jitter_and_a_new_second(name):
    rng, kept = np.random.default_rng(5), [*range(5), *range(21, 40)]
    times = 10**12 + (np.arange(40) - 10) * 2_000_000 + rng.integers(-400_000, 400_000, 40)
    packets = [vita(n, int(times[n])) for n in kept]
    packets[3:3] = [vita(3, int(times[3]), stream=2), b"\x49\xe0\x00\x02....", b"\x14"]
    values, counts = run(name, packets, 4, framing="vita49")
    assert values == [n + 1 if n in kept else 0 for n in range(40)]
    assert counts == PacketCounters(
        packets=26, missing_packets=16, bad_packets=2, control_packets=1
    )


@quick
@given(st.lists(st.tuples(st.integers(0, 31), st.integers(0, 255)), max_size=12))
def test_damaged_vita49_packets_are_all_accounted_for(name, damage):
    packets = [bytearray(vita(n, n * 2_000_000)) for n in range(12)]
    for each, (at, value) in zip(packets, damage, strict=False):
        each[at] = value
    rig = Rig(name, framing="vita49", slots=4)
    rig.feed([bytes(each) for each in packets], 5)
    rig.ingest.finish()
    rig.reader.close()
    rig.writer.close()
    assert rig.counts.packets + rig.counts.control_packets == 12


@quick
@given(st.binary(max_size=120))
def test_any_context_packet_gives_a_usable_rate_or_none(body):
    context = Context.of(b"\x40\0\0\0" + body, Layout(4 << 28))
    assert context.sample_rate is None or context.sample_rate > 0


def test_twelve_bit_pairs_are_widened():
    packed = np.array([[0x7F, 0xF8, 0x00, 0x00, 0x1F, 0xFF]], np.uint8)
    framing = Vita49()
    framing.describe(SampleOptions("ci12", 1, 1e6))
    assert framing.unpack(packed).view(np.int16).tolist() == [[2047, -2048, 1, -1]]
