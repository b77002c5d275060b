"""Packets as senders make them, and what a packet source makes of them, with no socket or ring."""

import struct
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from ipcpipe_services.net.framings import make_framing
from ipcpipe_services.net.packet_source import PacketSource
from ipcpipe_services.net.packets import Packets
from ipcpipe_services.options import Options
from ipcpipe_services.outcome import Failure
from ipcpipe_services.source import Output
from ipcpipe_services.stopping import Stop

SECOND, RATE, HERTZ, ROWS = 1_700_000_000, 1_000_000, 433_920_000, 10
START = SECOND * 10**9
FLUSH = "flush"  # Among packets: --flush-after passes here.
CI16 = 1 << 31 | 1 << 29 | 15 << 6 | 15


def vrt(kind, row, count, body, *, stream=7, clock=(1, 2), pad=None, trailer=b"", second=SECOND):
    """`clock` is the kinds of whole seconds and of fraction. `pad` is in bits."""
    seconds, rest = divmod(row, RATE)
    fields = b"" if kind in (0, 2) else struct.pack(">I", stream)
    fields += b"" if pad is None else struct.pack(">II", pad << 27, 0)
    fields += struct.pack(">I", second + seconds) if clock[0] else b""
    fields += struct.pack(">Q", [0, rest, rest * 10**12 // RATE, row][clock[1]]) * bool(clock[1])
    fields += body + bytes((pad or 0) // 8) + trailer
    flags = (pad is not None) << 27 | bool(trailer) << 26 | clock[0] << 22 | clock[1] << 20
    return struct.pack(">I", kind << 28 | flags | count % 16 << 16 | 1 + len(fields) // 4) + fields


def context(row=0, count=0, *, hertz=HERTZ, offset=None, rate=RATE, payload=(CI16, 0), **how):
    said = {
        bit: struct.pack(">q", value << 20)
        for bit, value in {27: hertz, 26: offset, 21: rate}.items()
        if value is not None
    } | ({} if payload is None else {15: struct.pack(">II", *payload)})
    body = struct.pack(">I", sum(1 << bit for bit in said)) + b"".join(said.values())
    return vrt(4, row, count, body, **how)


def data(number, *, row=None, count=None, rows=ROWS, value=None, kind=1, **how):
    """Rows of ci16_be. Each I and Q is the packet's number, plus 1."""
    body = struct.pack(">h", number + 1 if value is None else value) * 2 * rows
    row, count = number * ROWS if row is None else row, number if count is None else count
    return vrt(kind, row, count, body, **how)


def framed(*packets):
    body = b"".join(packets)
    return b"VRLP" + struct.pack(">I", 3 + len(body) // 4) + body + b"VEND"


def write_pcap(path, packets):
    with path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101))
        for number, packet in enumerate(packets):
            size = 28 + len(packet)
            file.write(struct.pack("<IIII", SECOND, number, size, size))
            file.write(struct.pack(">BBHHHBBHII", 0x45, 0, size, number, 0, 64, 17, 0, 1, 2))
            file.write(struct.pack(">HHHH", 1, 5000, size - 20, 0) + packet)
    return path


class Collector(Output):
    has_enough = False

    def __init__(self, info, rows):
        super().__init__(rows, Stop())
        self.blocks, self._offset = [], 0
        self._claimed = np.ones((rows, *info.row_shape), info.dtype)

    def claim(self):
        return self._claimed

    claim_now = claim

    def publish(self, rows, *, missing_rows=0, time_ns=None, metadata=None, loss_mask=None):
        said = dict(missing_rows=missing_rows, time_ns=time_ns, metadata=metadata or {})
        array = self._claimed[:rows].copy()
        self.blocks.append(SimpleNamespace(array=array, offset=self._offset, **said))
        self._offset += rows

    def skip(self, rows):
        self._offset += rows


@dataclass
class Received:
    metadata: dict
    counts: dict  # Those that are not 0, but for `packets` and `control_packets`.
    blocks: list = field(repr=False)

    @property
    def samples(self):
        return np.concatenate([block.array for block in self.blocks])

    @property
    def values(self):
        """One for each packet, where they have `ROWS` rows."""
        return self.samples.reshape(len(self.samples), -1)[::ROWS, 0].tolist()

    def changes(self, key):
        """The rows at which the blocks' metadata gives this key a new value."""
        found, last = [], self.metadata.get(key)
        for block in self.blocks:
            if (value := block.metadata.get(key, last)) != last:
                found.append((block.offset, last := value))
        return found


def receive(packets, *, batch=256, block_rows=200, is_capture=False, output=Collector, **options):
    """As from a socket, which surveys only until the samples are known; or as from a capture."""
    source = PacketSource(make_framing(options.pop("framing", None)), Options(**options))
    framing = source.framing
    info = framing.describe(source.stated)
    for packet in packets:
        if packet is not FLUSH and (is_capture or info is None):
            framing.survey(packet)
            info = None if is_capture else framing.describe(source.stated)
    if is_capture:
        framing.end_survey("the capture")
        info = framing.describe(source.stated)
    if info is None:
        raise Failure(framing.awaited)
    source.info, collector = info, output(info, block_rows)
    with source.ingesting(collector, may_wait=True) as (ingest, _):
        some = []
        for packet in [*packets, None]:
            if some and (packet in (FLUSH, None) or len(some) == batch):
                scatter(ingest, some)
                some = []
            if packet is FLUSH:
                ingest.flush()
            else:
                some.append(packet)
    counts = {key.removesuffix("_packets"): n for key, n in source.summary().items() if n}
    counts = {key: n for key, n in counts.items() if key not in ("packets", "control")}
    return Received(info.metadata, counts, getattr(collector, "blocks", []))


def scatter(ingest, packets):
    """As `recvmmsg` does: each payload goes where the next packet's would belong."""
    while packets:
        landing = ingest.landing()
        count = len(landing.payloads) if landing else len(packets)
        some, packets = Packets.of(packets[:count]), packets[count:]
        if landing:
            part = slice(landing.header_bytes, landing.header_bytes + landing.payloads.shape[1])
            rows = np.pad(some.data, ((0, 0), (0, part.stop)), constant_values=0xEE)
            landing.payloads[: len(some)], rows[:, part] = rows[:, part], 0xDD
            some = Packets(rows, some.lengths, landing)
        ingest.take(some)
