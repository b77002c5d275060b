"""`ipcpipe send`: any source as paced UDP packets."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np

import ipcpipe

from .outcome import BadUsage, Failure, Outcome
from .paced_writer import PacedWriter
from .packets.address import Address
from .packets.framing import MAX_DATAGRAM, Bytes, Framing
from .packets.transmitter import Transmitter
from .packets.vita49 import Vita49
from .samples import StreamInfo, as_bytes
from .sources.base import IncompleteInput, Source
from .stopping import Stop

_BLOCK_BYTES = 1 << 20


def send(
    address: Address,
    source: Source,
    framing: Framing,
    payload_bytes: int,
    packets: int | None,
    rate: float | None,
    stop: Stop,
) -> Outcome:
    info = source.info
    _prepare(framing, info, payload_bytes)
    if rate is None and info.sample_rate:
        rate = info.sample_rate * info.row_bytes
    rows = payload_bytes // info.row_bytes
    shape = (max(1, _BLOCK_BYTES // payload_bytes) * rows, *info.row_shape)
    ring, source_stop = f"send-{secrets.token_hex(4)}", Stop()
    stop.on_request(source_stop.request)
    started = time.monotonic()
    # Sources fill rings, so a small private one lies between this one and the socket.
    with (
        closing(Transmitter(address, framing, payload_bytes, rows, rate)) as sender,
        ipcpipe.create(ring, shape, info.dtype, slots=4, device="cpu") as writer,
        ThreadPoolExecutor(1) as threads,
        ipcpipe.attach(ring) as reader,
    ):
        filling = threads.submit(_fill, source, PacedWriter(writer, source_stop, None, None))
        try:
            padding = _forward(reader, sender, info, payload_bytes, packets, stop)
        except ipcpipe.WriterLost:
            padding = 0
        finally:
            source_stop.request()
        reader.close()
        failure = filling.exception()
    summary = {
        "packets": sender.packets,
        "bytes": sender.bytes,
        "padding_bytes": padding,
        "seconds": time.monotonic() - started,
    }
    if isinstance(failure, IncompleteInput):
        failure = Failure(str(failure))
    return Outcome(summary, failure if isinstance(failure, Exception) else None)


def _prepare(framing: Framing, info: StreamInfo, payload_bytes: int) -> None:
    unit = int(np.lcm(info.row_bytes, 4)) if isinstance(framing, Vita49) else info.row_bytes
    largest = MAX_DATAGRAM - framing.header_bytes
    if payload_bytes % unit or payload_bytes > largest:
        raise BadUsage(f"--payload-bytes must be a multiple of {unit}, and at most {largest}.")
    if isinstance(framing, Vita49):
        if not info.sample_rate:
            raise BadUsage("vita49 packets carry timestamps, so give --sample-rate.")
        framing.start_sending(info.sample_rate, int(time.time()))


def _fill(source: Source, paced: PacedWriter) -> None:
    with paced.writer:
        try:
            source.run(paced)
        except IncompleteInput:
            paced.writer.close()
            raise


def _forward(
    reader: ipcpipe.Reader,
    sender: Transmitter,
    info: StreamInfo,
    size: int,
    limit: int | None,
    stop: Stop,
) -> int:
    """Returns how many zeros filled out short packets."""
    rest, padding = np.empty(0, np.uint8), 0

    def emit(payloads: Bytes) -> None:
        sender.send(payloads if limit is None else payloads[: limit - sender.packets], stop)

    def emit_rest() -> None:
        nonlocal rest, padding
        if len(rest) and sender.packets != limit:
            zeros = size - len(rest) if sender.is_framed else 0
            emit(np.pad(rest, (0, zeros))[None])
            rest, padding = rest[:0], padding + zeros

    for block in reader:
        if block.dropped_rows:
            emit_rest()
            sender.skip(block.dropped_rows)
        data = as_bytes(block.array.byteswap() if info.format.big_endian else block.array)
        if len(rest):
            data = np.concatenate([rest, data])
        whole = len(data) // size * size
        emit(data[:whole].reshape(-1, size))
        rest = data[whole:].copy()
        if sender.packets == limit or stop.requested:
            return padding
    emit_rest()
    return padding
