"""`ipcpipe produce`: a source, a ring, and a clean end."""

import threading
import time
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import ipcpipe

from ..node import Node
from ..options import Options
from ..outcome import BadUsage, Failure, Outcome, Summary, totals_summary
from ..source import IncompleteInput, Source
from ..stopping import POLL_SECONDS, Stop
from ..terminal import log, progress
from . import open_source
from .paced_writer import PacedWriter

_DEFAULT_BLOCK_BYTES = 1 << 20
_MOST_MASK_ENTRIES = 1 << 20  # The ring's own limit.


@dataclass(frozen=True)
class ProducerOptions:
    device: str
    readers: int | None
    block_bytes: int | None
    slots: int | None
    blocks: int | None
    bytes_per_second: float | None
    drain_timeout: float


@dataclass(frozen=True)
class SourceRequest:
    ring: str
    source: str
    options: dict[str, Any]  # The source's own.
    ring_options: ProducerOptions


def run_source(request: SourceRequest, node: Node, stop: Stop) -> Outcome:
    given = dict(request.options)
    if node.is_restarted and given["start_time"] != "now":  # That was the first start's.
        given["start_time"] = None
    node.show_running()
    try:
        source = open_source(request.source, Options(**given), stop)
    except InterruptedError:
        summary = node.of_this_start(totals_summary(None, ipcpipe.Totals(), 0.0))
        node.show_ended(summary)
        return Outcome(summary)
    with closing(source):
        return produce(request.ring, source, request.ring_options, stop, node)


def produce(ring: str, source: Source, options: ProducerOptions, stop: Stop, node: Node) -> Outcome:
    writer = _create(ring, source, options, node.progress.published_offset)
    node.progress.has_ring = True
    node.save()
    failure: Exception | None = None
    started = time.monotonic()

    def summary() -> Summary:
        seconds = time.monotonic() - started
        return (
            node.of_this_start(totals_summary(writer.device, writer.totals, seconds))
            | source.summary()
        )

    try:
        with writer:
            _wait_for_readers(writer, source, options, node, stop)
            started = time.monotonic()
            blocks = options.blocks and max(0, options.blocks - node.progress.blocks)
            claims = _claims(source, writer.shape[0], options)
            output = PacedWriter(
                writer,
                stop,
                blocks,
                options.bytes_per_second,
                claims=claims,
                is_restarted=writer.offset > 0,
            )
            with nullcontext() if node.is_in_a_pipeline else progress(writer):
                try:
                    source.run(output)
                except IncompleteInput as error:
                    failure = Failure(str(error))
                finally:
                    node.progress.add_ring(writer.offset, writer.totals)
                    node.save()
                output.give_back()
                node.show_ended(summary())
                _close(writer, node, stop, options.drain_timeout)
    except Exception as error:
        failure = error
    return Outcome(summary(), failure)


def _wait_for_readers(
    writer: ipcpipe.Writer, source: Source, options: ProducerOptions, node: Node, stop: Stop
) -> None:
    readers = options.readers
    if readers is None and not node.is_in_a_pipeline:
        readers = source.default_readers
    if readers:
        log.info("ring %r is waiting for readers: %d", writer.name, readers)
        stop.patiently(partial(writer.wait_for_readers, readers))
    while not (stop.requested or node.readers_are_seated()):
        stop.sleep(POLL_SECONDS / 5)


def _create(ring: str, source: Source, options: ProducerOptions, offset: int) -> ipcpipe.Writer:
    info = source.info
    least = info.row_bytes * info.packet_rows
    rows = (options.block_bytes or max(_DEFAULT_BLOCK_BYTES, least)) // info.row_bytes
    if source.block_rows and not options.block_bytes:
        rows = source.block_rows
    packet_times = rows // info.packet_rows
    if not packet_times:
        unit = "row" if info.packet_rows == 1 else "packet of each input"
        raise BadUsage(
            f"--block-bytes {options.block_bytes} is less than one {unit}. Give {least} or more."
        )
    if info.inputs:
        packet_times = min(packet_times, _MOST_MASK_ENTRIES // len(info.inputs))
    rows = packet_times * info.packet_rows
    try:
        return ipcpipe.create(
            ring,
            (rows, *info.row_shape),
            info.dtype,
            slots=options.slots,
            metadata=info.metadata,
            device=options.device,
            claims=_claims(source, rows, options),
            loss_mask_shape=(packet_times, len(info.inputs)) if info.inputs else None,
            offset=offset,
        )
    except ValueError as error:
        raise BadUsage(str(error)) from None


def _claims(source: Source, block_rows: int, options: ProducerOptions) -> int:
    claims = source.claims_for(block_rows)
    return min(claims, options.slots or claims)


def _close(writer: ipcpipe.Writer, node: Node, stop: Stop, drain_timeout: float) -> None:
    """Drain for as long as it takes; but after a stop signal, only for `drain_timeout`."""

    def close(timeout: float | None) -> None:
        try:
            writer.close(timeout)
        except ipcpipe.RingTimeout as error:
            with suppress(Failure):  # A reader that has failed for good has said so itself.
                node.check_readers()
                log.warning("%s", error)

    if stop.requested:
        close(drain_timeout)
    else:
        # On a thread of its own, so that the signal thread is free for a second signal.
        stop.on_request(lambda: threading.Thread(target=close, args=(drain_timeout,)).start())
        close(None)
