"""Capture files: what is in them, what is in them twice, and what is missing from them."""

import random
import re
import struct
import subprocess

import dpkt
import pytest

from ipcpipe_services.net.capture import datagrams
from ipcpipe_services.outcome import BadUsage, Failure
from tests.support import packets as vita
from tests.support.captures import ANY, ANY_2, ETHERNET, RAW, capture, frame, ip_packets, read, sent

FORMATS = [dpkt.pcap, dpkt.pcapng]
NOISE = [random.Random(n).randbytes(200) for n in range(12)]
SILENCE = [bytes(200)] * 12
WHOLE = b"".join(NOISE)
DNS = ip_packets(bytes(300), port=53, sender=9)


def counted(payloads):
    return [struct.pack("<Q", n) + each for n, each in enumerate(payloads, start=1)]


def bursts(packets, *sizes):
    left = iter(packets)
    return [b"".join(next(left) for _ in range(size)) for size in sizes]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "misnamed.cu8"


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("link", [ETHERNET, ANY, ANY_2, RAW])
def test_each_link_type_with_tags_and_fragments_among_other_traffic(path, kind, link, version):
    payloads = [b"first!", b"", b"third" * 20]
    for vlans in [()] if link == RAW else [(), (5,), (5, 6)]:
        frames = [frame(p, link, vlans=vlans) for p in sent(payloads, version=version, most=48)]
        path.write_bytes(capture([b"\1" * 70, *frames], link, kind))
        assert list(datagrams(path)) == [(5000, payload) for payload in payloads]


def test_big_endian_files_with_nanoseconds(path):
    records = [struct.pack(">8xII", len(p), len(p)) + p for p in sent(NOISE)]
    header = struct.pack(">IHH8xII", 0xA1B23C4D, 2, 4, 65535, RAW)
    assert read(path, header + b"".join(records)).samples == WHOLE


# Fragments.


@pytest.mark.parametrize("version", [4, 6])
def test_fragments_in_any_order_and_between_those_of_others(path, version):
    each = [ip_packets(p, ip_id=n, most=64, version=version) for n, p in enumerate(NOISE)]
    pairs = zip(each[::2], each[1::2], strict=True)
    mixed = [p for a, b in pairs for both in zip(a[::-1], b, strict=True) for p in both]
    assert read(path, capture(mixed)).samples == WHOLE


@pytest.mark.parametrize("ids", [True, False], ids=["numbered", "one-id"])
@pytest.mark.parametrize("lost", range(4))
def test_a_lost_fragment_is_a_gap_of_its_datagram(path, lost, ids):
    def without_one(payloads):
        return capture(p for n, p in enumerate(sent(payloads, most=64, ids=ids)) if n != 20 + lost)

    found = read(path, without_one(NOISE))
    assert found.samples == b"".join(NOISE[:5] + NOISE[6:])
    assert [block.offset for block in found.blocks] == [0, 600]
    assert found.counts == {"packets": 11, "missing": 1, "incomplete": 1}
    found = read(path, without_one(counted(NOISE)), framing="gnuradio")
    assert found.samples == b"".join([*NOISE[:5], bytes(200), *NOISE[6:]])
    assert sum(block.missing_rows for block in found.blocks) == 100


def test_a_capture_may_start_and_end_inside_a_datagram(path):
    found = read(path, capture(sent(NOISE, most=64)[2:-1]))
    assert (found.samples, found.blocks[0].offset) == (b"".join(NOISE[1:-1]), 0)


def test_a_loss_of_unknown_rows_is_refused(path):
    packets = sent(NOISE, most=64)
    with pytest.raises(Failure, match=r"rows of 6 bytes were lost. Check --format and --channels"):
        read(path, capture(packets[:21] + packets[22:]), channels=3)
    assert read(path, channels=2).samples == b"".join(NOISE[:5] + NOISE[6:])
    with pytest.raises(Failure, match="capture again"):
        read(path, capture(packets[:20] + packets[21:23] + packets[24:]))
    assert read(path, capture(packets)).samples == WHOLE


# Packets that were seen more than once.

SIGHTINGS = {
    "out-and-in": (ANY, [dict(outgoing=True), {}]),
    "tagged-and-not": (ANY, [dict(vlans=(7,)), {}]),
    "bridge-and-veth": (ANY, [dict(outgoing=True), dict(outgoing=True), {}]),
    "two-interfaces": (ANY_2, [{}, dict(interface=3)]),
}


@pytest.mark.parametrize(("link", "places"), SIGHTINGS.values(), ids=SIGHTINGS)
@pytest.mark.parametrize("ids", [True, False], ids=["numbered", "one-id"])
@pytest.mark.parametrize("most", [64, 1480])
def test_second_sightings_go_and_real_repeats_stay(path, link, places, ids, most):
    for payloads in (NOISE, SILENCE, NOISE[:3] + NOISE[2:]):
        packets = sent(payloads, ids=ids, most=most)
        frames = [frame(packet, link, **place) for packet in packets for place in places]
        assert read(path, capture(frames, link)).samples == b"".join(payloads)


def test_a_packet_that_one_interface_missed_is_kept(path):
    frames = [frame(p, ANY_2, interface=n) for p in sent(NOISE) for n in (2, 3)]
    del frames[13], frames[4]
    assert read(path, capture(frames, ANY_2)).samples == WHOLE


def test_interfaces_that_were_written_one_after_the_other(path):
    """As dumpcap does, with `-i A -i B`."""
    blocks = [dpkt.pcapng.SectionHeaderBlockLE()]
    blocks += [dpkt.pcapng.InterfaceDescriptionBlockLE(linktype=link) for link in (RAW, ETHERNET)]
    for interface, link in enumerate((RAW, ETHERNET)):
        for packet in sent(NOISE + SILENCE, ids=False):
            block = dict(iface_id=interface, pkt_data=frame(packet, link))
            blocks.append(dpkt.pcapng.EnhancedPacketBlockLE(**block))
    assert read(path, b"".join(map(bytes, blocks))).samples == b"".join(NOISE + SILENCE)


def test_a_mirror_port_shows_each_packet_twice_in_one_place(path, caplog):
    def mirrored(payloads, **how):
        return capture(packet for packet in sent(payloads, **how) for _ in range(2))

    assert read(path, mirrored(SILENCE)).samples == b"".join(SILENCE)
    assert read(path, mirrored(counted(NOISE), ids=False), framing="gnuradio").samples == WHOLE
    assert "WARNING" not in caplog.text
    assert len(read(path, mirrored(NOISE, ids=False)).samples) == 2 * len(WHOLE)
    remedy = re.search(r"comes 2 times.* give --file-format (\S+)\.", caplog.text)[1]
    assert read(path, file_format=remedy).samples == WHOLE
    with pytest.raises(BadUsage, match="repeats is auto, drop or keep"):
        read(path, file_format="pcap:repeats=yes")


def test_repeats_that_may_be_of_two_interfaces_need_a_choice(path):
    frames = [frame(packet, ANY) for packet in sent(NOISE, ids=False) for _ in range(2)]
    with pytest.raises(Failure, match=r"comes 2 times.*pcap:repeats=drop.*pcap:repeats=keep"):
        read(path, capture(frames, ANY))
    assert read(path, file_format="pcap:repeats=drop").samples == WHOLE
    assert read(path, file_format="pcap:repeats=keep").samples == b"".join(p * 2 for p in NOISE)


def test_silence_in_packets_of_several_sizes_is_no_burst(path):
    payloads = [bytes(size) for size in (400, 200, 200, 300, 100) * 4]
    frames = [frame(p, ANY, outgoing=way) for p in sent(payloads, ids=False) for way in (1, 0)]
    assert read(path, capture(frames, ANY)).samples == b"".join(payloads)


# Bursts.


@pytest.mark.parametrize("sizes", [(12,), (4, 4, 4), (1, 5, 1, 2, 3), (1,) * 12])
@pytest.mark.parametrize(
    ("framing", "header"),
    [
        ("gnuradio", lambda n: struct.pack("<Q", n + 1)),
        ("counter:header=4,offset=2,type=u16be", lambda n: struct.pack(">2xH", (n - 3) % 65536)),
        ("counter:header=4,offset=0,type=u32le,step=100", lambda n: struct.pack("<I", 100 * n)),
    ],
    ids=["gnuradio", "wrapping", "stepping"],
)
def test_bursts_are_cut_by_their_counters(path, framing, header, sizes):
    for payloads in (NOISE, SILENCE):
        packets = [header(n) + payload for n, payload in enumerate(payloads)]
        found = read(path, capture(sent(bursts(packets, *sizes))), framing=framing)
        assert (found.samples, found.counts) == (b"".join(payloads), {"packets": 12})


@pytest.mark.parametrize("singles", [20, 300])
def test_bursts_that_begin_late(path, singles):
    payloads = [random.Random(n).randbytes(40) for n in range(singles + 8)]
    contents = capture(sent(bursts(counted(payloads), *[1] * singles, 4, 4)))
    assert read(path, contents, framing="gnuradio").samples == b"".join(payloads)


def test_samples_that_look_like_counters_are_not_cut(path):
    ramps = [struct.pack(">20H", *range(n + 1, n + 21)) for n in range(12)]
    packets = [struct.pack(">H", n) + ramp for n, ramp in enumerate(ramps)]
    found = read(path, capture(sent(packets)), framing="counter:header=2,offset=0,type=u16be")
    assert found.samples == b"".join(ramps)


def test_vita49_bursts(path):
    packets = [vita.context(), *bursts(map(vita.data, range(12)), 5, 1, 6)]
    found = read(path, capture(sent(packets)), framing="vita49", format=None)
    assert found.samples == b"".join(struct.pack("=h", n + 1) * 2 * vita.ROWS for n in range(12))


def test_gro_joins_packets_that_an_earlier_interface_saw_apart(path):
    packets, frames = sent(counted(NOISE)), []
    for n, burst in zip((0, 4, 8), bursts(counted(NOISE), 4, 4, 4), strict=True):
        frames += [frame(packet, ANY_2) for packet in packets[n : n + 4]]
        frames += [frame(*ip_packets(burst, ip_id=n), ANY_2, interface=3)]
    found = read(path, capture(frames, ANY_2), framing="gnuradio")
    assert (found.samples, found.counts) == (WHOLE, {"packets": 12, "copied": 3})


# Refusals, and their remedies.


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("others", "words"),
    [
        (DNS, "12 to 5000, 1 to 53. Choose with --port"),
        ([DNS[0][:96]], "frame 13 holds 68 of its datagram's 300 bytes.* give --port"),
        (sent([bytes(300)] * 3, port=53, sender=9, most=200)[::2], "none of them adds up.* --port"),
    ],
    ids=["whole", "cut", "fragments"],
)
def test_port_passes_over_other_traffic(path, kind, others, words):
    with pytest.raises(Failure, match=words):
        read(path, capture(sent(NOISE) + others, kind=kind))
    with pytest.raises(Failure, match=r"no such UDP packets. Check the capture, and --port"):
        read(path, port=5001)
    assert read(path, port=5000).samples == WHOLE


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("fault", ["truncated", "damaged"])
def test_what_is_whole_can_be_kept(path, kind, fault):
    whole = capture(sent(NOISE), kind=kind)
    tail = b"\xff" * 64 if fault == "damaged" else capture(sent(NOISE * 2), kind=kind)[len(whole) :]
    with pytest.raises(Failure, match=f"is {fault}, in the record at byte") as refusal:
        read(path, whole + tail[:99])
    subprocess.run([*re.search("`(.*)`", str(refusal.value))[1].split(), path], check=True)
    assert read(path).samples == WHOLE


def test_what_is_no_capture_of_ip_is_refused_by_name(tmp_path):
    path = tmp_path / "x.pcap"
    with pytest.raises(Failure, match="link type, 105, is not supported"):
        read(path, capture(sent(NOISE), link=105))
    with pytest.raises(Failure, match="Save it with `tcpdump -w FILE`"):
        read(path, b"12:00:00.000000 IP 10.0.0.1.1 > 10.0.0.2.5000: UDP, length 200\n")
    assert read(path, capture(sent(NOISE))).samples == WHOLE
