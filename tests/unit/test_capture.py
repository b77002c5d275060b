"""Capture files, as dpkt writes them and as damage leaves them."""

import io

import dpkt
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ipcpipe_services.net.capture import datagrams
from ipcpipe_services.options import Options
from ipcpipe_services.outcome import Failure
from ipcpipe_services.sources import open_source

PAYLOADS = [b"first!", b"", b"third" * 20]
FORMATS = [dpkt.pcap, dpkt.pcapng]


def ip(payload, port=5000, version=4):
    udp = dpkt.udp.UDP(dport=port, ulen=8 + len(payload), data=payload)
    if version == 6:
        return bytes(dpkt.ip6.IP6(nxt=17, plen=len(udp), src=bytes(16), dst=bytes(16), data=udp))
    return bytes(dpkt.ip.IP(p=17, data=udp))


def ethernet(payload, port=5000):
    return (bytes(12) + b"\x08\x00" + ip(payload, port)).ljust(60, b"\0")


def capture(kind, frames, link=1):
    file = io.BytesIO()
    writer = kind.Writer(file, linktype=link)
    for frame in frames:
        writer.writepkt(frame, 0)
    return file.getvalue()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "misnamed.cu8"


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("link", "frame"),
    [
        (1, ethernet),
        (1, lambda payload: bytes(12) + b"\x81\x00\x00\x05\x86\xdd" + ip(payload, version=6)),
        (113, lambda payload: bytes(16) + ip(payload)),
        (276, lambda payload: bytes(20) + ip(payload, version=6)),
        (101, ip),
    ],
    ids=["ethernet", "vlan", "any", "any2", "raw"],
)
def test_each_link_type_among_other_traffic(path, kind, link, frame):
    path.write_bytes(capture(kind, [b"\1" * 70, *map(frame, PAYLOADS)], link))
    assert list(datagrams(path)) == [(5000, payload) for payload in PAYLOADS]


@pytest.mark.parametrize("kind", FORMATS)
def test_what_is_cut_or_ambiguous_is_refused_before_anything_is_sent(path, kind):
    frames, ci8 = list(map(ethernet, PAYLOADS)), "ci8"
    for contents, words in [
        (capture(kind, frames)[:-1], "is truncated"),
        (capture(kind, [frames[2][:90]]), "frame 1 holds 48 of its datagram's 100 bytes"),
        (capture(kind, frames, link=105), "link type, 105"),
        (capture(kind, []), "no such UDP packets"),
        (capture(kind, [*frames, ethernet(b"dns", 53)]), "3 to 5000, 1 to 53. Choose with --port"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(Failure, match=words):
            open_source(str(path), Options(format=ci8))
    assert open_source(str(path), Options(format=ci8, port=5000)).info.format.name == ci8


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(FORMATS), st.lists(st.tuples(st.integers(4, 300), st.integers(0, 255))))
def test_damage_is_only_ever_a_clear_failure(path, kind, damage):
    contents = bytearray(capture(kind, list(map(ethernet, PAYLOADS))))
    for at, value in damage:
        contents[at] = value
    path.write_bytes(contents)
    try:
        found = list(datagrams(path))
    except Failure as failure:
        found = str(failure)
    assert str(path) in found or len(found) <= len(PAYLOADS)
