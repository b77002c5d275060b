"""Capture files, as dpkt writes them, and what a source makes of one."""

import io
import struct
from contextlib import closing
from types import SimpleNamespace

import dpkt

from ipcpipe_services.options import Options
from ipcpipe_services.sources import open_source
from tests.support.packets import Collector

ETHERNET, RAW, ANY, ANY_2 = 1, 101, 113, 276


def ip_packets(payload, *, port=5000, version=4, ip_id=0, most=65535, sender=1):
    """One datagram, in fragments of `most` bytes."""
    width = 4 if version == 4 else 16
    addresses = sender.to_bytes(width) + (2).to_bytes(width)
    header = struct.pack(">HHH", 1, port, 8 + len(payload))
    checksum = dpkt.in_cksum(addresses + b"\0\x11" + header[4:] + header + payload) or 0xFFFF
    udp, packets = header + checksum.to_bytes(2) + payload, []
    for at in range(0, len(udp), most):
        data, more = udp[at : at + most], at + most < len(udp)
        if version == 4:
            fields = (0x45, 20 + len(data), ip_id, more << 13 | at // 8, 64, 17)
            packets.append(struct.pack(">BxHHHBB2x", *fields) + addresses + data)
        else:
            extra = struct.pack(">BxHI", 17, at | more, ip_id) if at or more else b""
            fields = (0x60, len(extra + data), 44 if extra else 17, 64)
            packets.append(struct.pack(">B3xHBB", *fields) + addresses + extra + data)
    return packets


def frame(packet, link=ETHERNET, *, vlans=(), outgoing=False, interface=2):
    kinds = [*(0x88A8 for _ in vlans[1:]), *(0x8100 for _ in vlans[:1])]
    kinds.append(0x86DD if packet[0] >> 4 == 6 else 0x800)
    packet = b"".join(map(struct.Struct(">HH").pack, vlans, kinds[1:])) + packet
    return {
        ETHERNET: (struct.pack(">12xH", kinds[0]) + packet).ljust(60, b"\0"),
        RAW: packet,
        ANY: struct.pack(">HHH8xH", 4 * outgoing, 1, 6, kinds[0]) + packet,
        ANY_2: struct.pack(">H2xIHBB8x", kinds[0], interface, 1, 4 * outgoing, 6) + packet,
    }[link]


def sent(payloads, *, ids=True, **how):
    """The IP packets of a sender that numbers its datagrams, or gives all the same ID."""
    each = [ip_packets(payload, ip_id=n * ids % 65536, **how) for n, payload in enumerate(payloads)]
    return [packet for packets in each for packet in packets]


def capture(frames, link=RAW, kind=dpkt.pcap):
    file = io.BytesIO()
    writer = kind.Writer(file, linktype=link)
    for each in frames:
        writer.writepkt(each, 0)
    return file.getvalue()


def read(path, contents=None, **options):
    """The samples' bytes, the blocks, and the summary's counts that are not 0."""
    if contents is not None:
        path.write_bytes(contents)
    with closing(open_source(str(path), Options(**{"format": "ci8"} | options))) as source:
        collector = Collector(source.info, 1 << 14)
        source.run(collector)
    return SimpleNamespace(
        samples=b"".join(block.array.tobytes() for block in collector.blocks),
        blocks=collector.blocks,
        counts={key.removesuffix("_packets"): n for key, n in source.summary().items() if n},
    )
