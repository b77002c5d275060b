"""`ipcpipe produce`: a source, a ring, and a clean end."""

import time
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Any

import ipcpipe

from ..net.bridge import is_a_far_ring, require_zeromq
from ..node import Node
from ..options import Options
from ..outcome import BadUsage, Failure, Outcome, Summary, totals_summary
from ..source import IncompleteInput, Source
from ..stopping import Stop
from ..terminal import progress
from . import open_source
from .paced_writer import PacedWriter
from .ring_life import ProducerOptions, drain, wait_for_readers

_DEFAULT_BLOCK_BYTES = 1 << 20
_MOST_MASK_ENTRIES = 1 << 20  # The ring's own limit.


@dataclass(frozen=True)
class SourceRequest:
    ring: str
    source: str
    options: dict[str, Any]  # The source's own.
    ring_options: ProducerOptions


def run_source(request: SourceRequest, node: Node, stop: Stop) -> Outcome:
    given = dict(request.options)
    if node.is_restarted and given.get("start_time") != "now":  # That was the first start's.
        given["start_time"] = None
    node.show_running()
    if is_a_far_ring(request.source):
        require_zeromq()
        from .far_ring import subscribe

        options = Options(**given)
        return subscribe(request.ring, request.source, options, request.ring_options, node, stop)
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
            readers = options.readers
            if readers is None and not node.is_in_a_pipeline:
                readers = source.default_readers
            wait_for_readers(writer, readers, node, stop)
            if node.run_is_stopping():  # That ends a wait for hosts before our own stop comes.
                stop.request()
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
                drain(writer, node, stop, options.drain_timeout)
    except Exception as error:
        failure = error
    return Outcome(summary(), failure)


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
