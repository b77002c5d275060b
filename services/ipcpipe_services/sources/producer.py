"""`ipcpipe produce`: a source, a ring, and a clean end."""

import threading
import time
from dataclasses import dataclass
from functools import partial

import ipcpipe

from ..outcome import BadUsage, Failure, Outcome, totals_summary
from ..source import IncompleteInput, Source
from ..stopping import Stop
from ..terminal import log, progress
from .paced_writer import PacedWriter

_DEFAULT_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class ProducerOptions:
    device: str
    readers: int | None
    block_bytes: int | None
    slots: int | None
    blocks: int | None
    bytes_per_second: float | None
    drain_timeout: float


def produce(ring: str, source: Source, options: ProducerOptions, stop: Stop) -> Outcome:
    writer = _create(ring, source, options)
    failure: Exception | None = None
    started = time.monotonic()
    try:
        with writer:
            readers = source.default_readers if options.readers is None else options.readers
            if readers:
                log.info("ring %r is waiting for readers: %d", ring, readers)
                stop.patiently(partial(writer.wait_for_readers, readers))
            started = time.monotonic()
            output = PacedWriter(writer, stop, options.blocks, options.bytes_per_second)
            with progress(writer):
                try:
                    source.run(output)
                except IncompleteInput as error:
                    failure = Failure(str(error))
                output.give_back()
                _close(writer, stop, options.drain_timeout)
    except Exception as error:
        failure = error
    summary = totals_summary(writer.device, writer.totals, time.monotonic() - started)
    return Outcome(summary | source.summary(), failure)


def _create(ring: str, source: Source, options: ProducerOptions) -> ipcpipe.Writer:
    info = source.info
    rows = (options.block_bytes or max(_DEFAULT_BLOCK_BYTES, info.row_bytes)) // info.row_bytes
    if not rows:
        raise BadUsage(
            f"--block-bytes {options.block_bytes} is less than one row. Give {info.row_bytes} "
            "or more."
        )
    try:
        return ipcpipe.create(
            ring,
            (rows, *info.row_shape),
            info.dtype,
            slots=options.slots,
            metadata=info.metadata,
            device=options.device,
        )
    except ValueError as error:
        raise BadUsage(str(error)) from None


def _close(writer: ipcpipe.Writer, stop: Stop, drain_timeout: float) -> None:
    """Drain for as long as it takes; but after a stop signal, only for `drain_timeout`."""

    def close(timeout: float | None) -> None:
        try:
            writer.close(timeout)
        except ipcpipe.RingTimeout as error:
            log.warning("%s", error)

    if stop.requested:
        close(drain_timeout)
    else:
        # On a thread of its own, so that the signal thread is free for a second signal.
        stop.on_request(lambda: threading.Thread(target=close, args=(drain_timeout,)).start())
        close(None)
