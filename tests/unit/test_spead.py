"""SPEAD as spead2 sends it, on real sockets and in captures."""

import socket

import numpy as np
import pytest
import spead2
import spead2.send

from ipcpipe_services.net.framings import make_framing
from ipcpipe_services.outcome import BadUsage, Failure
from tests.support.inputs import (
    SPEAD,
    cell,
    check_counts,
    heap,
    listening,
    replay,
    spead_packet,
    spead_stop,
)
from tests.support.packets import write_pcap
from tests.support.rings import wait_until


class Sender:
    def __init__(
        self, input=0, *, port=None, bits=48, nbytes=3000, repeats=True, time_type="u", extra=False
    ):
        self.input, self.nbytes, self.repeats = input, nbytes, repeats
        self.items = spead2.send.ItemGroup(flavour=spead2.Flavour(4, 64, bits, 0))
        number = {"format": [("u", bits)]}
        self.items.add_item(
            0x1600, "timestamp", "", (), **(number if time_type == "u" else {"dtype": time_type})
        )
        self.items.add_item(0x4101, "antenna", "", (), value=input, **number)
        self.items.add_item(0x4300, "samples", "", (nbytes,), np.uint8)
        if extra:
            self.items.add_item(0x4301, "gains", "", (8,), np.float32, value=np.ones(8))
        pool, config = spead2.ThreadPool(), spead2.send.StreamConfig(max_packet_size=1472)
        self.stream = spead2.send.UdpStream(pool, [("127.0.0.1", port)], config) if port else None
        self.packets, self.count = [], 0

    def send(self, steps, describe_every=10):
        """The first heap has descriptors beside its samples. Later ones come by themselves."""
        for step in steps:
            if self.count and step % describe_every == 0:
                self._send(self.items.get_heap(descriptors="all", data="none"))
            self.items["timestamp"].value = step * 4096
            self.items["samples"].value = cell(step, self.input, self.nbytes)
            self._send(self.items.get_heap(data="all"))
        return self

    def stop(self):
        self._send(self.items.get_end())
        return self

    def _send(self, heap):
        heap.repeat_pointers, self.count = self.repeats, self.count + 1
        if self.stream:
            self.stream.send_heap(heap)
        else:
            self.packets += list(spead2.send.PacketGenerator(heap, self.count, 1472))


@pytest.mark.parametrize("framing", ["spead", "spead:time=0x1600,step=4096"])
@pytest.mark.parametrize("repeats", [True, False])
@pytest.mark.parametrize(("bits", "nbytes"), [(48, 1024), (40, 1024), (48, 2000), (40, 10_000)])
def test_a_stream_from_spead2_arrives_and_ends(logged, framing, repeats, bits, nbytes):
    with listening(logged, framing=framing, format="ru8") as listener:
        sender = Sender(port=listener.ports[0], bits=bits, nbytes=nbytes, repeats=repeats)
        sender._send(sender.items.get_start())
        sender.send(range(5, 45)).stop()
        blocks = listener.end()
    rows, mask = blocks.rows_and_mask
    assert np.array_equal(
        rows[:, 0], np.concatenate([cell(step, 0, nbytes) for step in range(5, 45)])
    )
    assert not mask.any()
    assert (blocks.summary["bad_packets"], blocks.summary["control_packets"] >= 6) == (0, True)
    assert blocks.info.extras.get("timestamp") == (None if framing == "spead" else 5 * 4096)


@pytest.mark.parametrize("repeats", [(True, True), (False, False), (True, False)], ids=str)
def test_one_senders_stop_does_not_end_the_stream(logged, repeats):
    options = dict(framing=f"{SPEAD},inputs=3+1", layout="packets", flush_after=60)
    with listening(logged, **options) as listener:
        one, other = (
            Sender(input, port=listener.ports[0], repeats=how)
            for input, how in zip((1, 3), repeats, strict=True)
        )
        for step in range(20):
            one.send([step]), other.send([step])
        one.stop()
        wait_until(lambda: "Others go on" in logged.text)
        other.send(range(20, 30)).stop()
        blocks = listener.end()
    assert blocks.check_cells((3, 1)) == [(step, 1) for step in range(20, 30)]
    check_counts(blocks.summary, blocks, 3)


def test_a_stop_from_another_sender_ends_nothing(logged):
    with (
        listening(logged, framing=SPEAD, layout="packets") as listener,
        socket.socket(type=socket.SOCK_DGRAM) as ours,
    ):
        listener.send([p for step in range(10) for p in heap(step, 4)], by=ours)
        listener.send([spead_stop()])
        listener.wait_for_steps(10)
        listener.send([*heap(10, 4), spead_stop()], by=ours)
        assert listener.end().offset == 11


def test_the_time_follows_from_the_epoch_and_the_rate(tmp_path):
    path = write_pcap(tmp_path / "x.pcap", Sender(nbytes=2048).send(range(1000, 1020)).packets)
    for epoch in ("1700000000.5", "2023-11-14T22:13:20.5Z"):
        blocks = replay(path, framing=f"{SPEAD},rate=4.096e6,epoch={epoch}", format="ci8")
        assert blocks.info.sample_rate == 1.024e6
        assert [each.time_ns - 17 * 10**17 for each in blocks.blocks] == [
            1500 * 10**6,
            1507 * 10**6,
            1514 * 10**6,
        ]
    assert replay(path, framing=SPEAD, format="ci8").blocks[0].time_ns is None


def test_a_time_may_lie_in_the_heap_beside_other_arrays(tmp_path):
    sender = Sender(2, bits=40, repeats=False, time_type=">u8", extra=True)
    path = write_pcap(tmp_path / "x.pcap", sender.send(range(20)).packets)
    with pytest.raises(Failure, match=r"0x4300 \(3,000 bytes\), 0x4301 \(32 bytes\): add data=ID"):
        replay(path, framing=SPEAD, layout="packets")
    blocks = replay(path, framing=f"{SPEAD},data=0x4300", layout="packets")
    assert (blocks.check_cells([2]), blocks.offset) == ([], 20)


@pytest.mark.parametrize("repeats", [True, False])
def test_a_heap_that_lacks_a_packet_is_all_zeros(tmp_path, repeats):
    packets = [p for step in range(20) for p in heap(step, 0, repeats=repeats)[::-1]]
    del packets[16]
    blocks = replay(write_pcap(tmp_path / "x.pcap", packets), framing=SPEAD, layout="packets")
    assert blocks.check_cells([0]) == [(5, 0)]
    assert (blocks.summary["packets"], blocks.summary["bad_packets"]) == (59, 0 if repeats else 2)


@pytest.mark.parametrize("time_type", ["<u4", "<u8", ">u4"])
def test_a_time_has_the_byte_order_of_its_descriptor(tmp_path, time_type):
    sender = Sender(time_type=time_type).send(range(20))
    path = write_pcap(tmp_path / "x.pcap", sender.packets)
    blocks = replay(path, framing=SPEAD, layout="packets")
    assert (blocks.check_cells([0]), blocks.offset) == ([], 20)


def test_a_burst_in_a_capture_is_cut_apart(tmp_path):
    bursts = [b"".join(heap(step, 0, 48) + heap(step, 1, 48)) for step in range(9)]
    blocks = replay(write_pcap(tmp_path / "x.pcap", bursts), framing=SPEAD, layout="packets")
    assert (blocks.check_cells((0, 1)), blocks.offset) == ([], 9)


def test_heaps_of_several_bands_are_never_mixed(tmp_path):
    packets = [
        spead_packet(
            2 * step + band,
            16,
            0,
            cell(step, band).tobytes(),
            {0x1600: 4096 * step, 0x4101: 0, 0x4103: band},
            {0x4300: 0},
        )
        for step in range(30)
        for band in (0, 1)
    ]
    path = write_pcap(tmp_path / "x.pcap", packets)
    with pytest.raises(Failure, match=r"several senders or bands. Name the item"):
        replay(path, framing=SPEAD, layout="packets")
    assert (
        replay(path, framing=SPEAD.replace("4101", "4103"), layout="packets").check_cells((0, 1))
        == []
    )


@pytest.mark.parametrize(
    ("framing", "message"),
    [
        ("spead:time=0x1601,step=1", "a number in item 0x1601. These have .*0x1600"),
        ("spead:time=0x1600,step=1", "Give step=4096"),
        (f"{SPEAD},inputs=5-9", "These are of 0"),
    ],
)
def test_items_that_the_heaps_lack_are_named(tmp_path, framing, message):
    path = write_pcap(tmp_path / "x.pcap", Sender().send(range(20)).packets)
    with pytest.raises(Failure, match=message):
        replay(path, framing=framing, layout="packets")


@pytest.mark.parametrize(
    "settings",
    [
        "time=0x1600",
        "input=0x4101",
        "inputs=0-3",
        "time=3,step=1",
        "epoch=0",
        "time=9,step=1,input=8,inputs=0-2000",
    ],
)
def test_settings_that_cannot_work_are_refused(settings):
    with pytest.raises(BadUsage, match="Write it like spead"):
        make_framing(f"spead:{settings}")
