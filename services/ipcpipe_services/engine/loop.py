"""One run of a stage: every block of its input, and then its end."""

import time
from contextlib import ExitStack
from fractions import Fraction

import ipcpipe

from ..node import Node
from ..outcome import BadUsage, Final, Outcome, Summary, describe, reader_summary
from ..samples import row_bytes_of
from ..stopping import Stop
from ..terminal import progress
from .inlet import Inlet
from .outlet import Outlet, Stopped
from .plan import BuiltIn, Function, Plan, WholeStream, Windowed
from .results import Result, use_device
from .turns import AFTER_THE_OTHERS
from .workers import DROPPED, Pool


class StageRun:
    def __init__(self, plan: Plan, node: Node, stop: Stop, pool: Pool | None = None) -> None:
        self._plan, self._stage, self._node, self._stop = plan, plan.stage, node, stop
        self._pool, self._inlet = pool, Inlet(plan.seat, node, stop)
        self._outlet: Outlet | None = None
        self._told_drops = 0  # By the blocks that we have had.
        self._end_offset = node.progress.input_offset  # Of the last of those.
        self._has_started = False
        if isinstance(self._stage, BuiltIn):
            self._stage.node = node

    async def run(self) -> Outcome:
        node = self._node
        if not await self._inlet.open(
            node.progress.input_offset if node.is_in_a_pipeline else None
        ):
            summary = (
                node.of_this_start(reader_summary(None, ipcpipe.Totals(), 0.0))
                | self._own_summary()
            )
            if not self._stop.requested:
                self._count_the_end(0)
                node.show_ended(summary)
            return Outcome(summary)
        reader = self._inlet.reader
        use_device(reader.device)
        with ExitStack() as stack:
            stack.callback(reader.abort)
            stack.callback(self._abort_the_output)
            if not node.is_in_a_pipeline:
                stack.enter_context(progress(reader))
            return await self._run_with(reader)

    async def _run_with(self, reader: ipcpipe.Reader) -> Outcome:
        started, failure, returned = time.monotonic(), None, {}
        try:
            await self._process_all(reader)
        except Stopped:
            pass
        except Exception as error:
            failure = error
        if self._pool is not None:
            self._pool.close()
        # In a pipeline only the sources end the stream. A stage that is stopped may come back.
        has_ended = failure is None and not (self._stop.requested and self._node.is_in_a_pipeline)
        try:
            returned = self._finish()  # What came before a crash is still kept.
        except Exception as error:
            failure = failure or (Final(describe(error)) if has_ended else error)
        summary = reader_summary(reader.device, reader.totals, time.monotonic() - started)
        summary = self._node.of_this_start(summary) | self._own_summary() | returned
        if has_ended and failure is None:
            try:
                await self._end(reader, summary)
            except Exception as error:
                failure = error
        return Outcome(summary, failure)

    async def _process_all(self, reader: ipcpipe.Reader) -> None:
        plan, stage = self._plan, self._stage
        spec = plan.start(reader)
        self._has_started = True
        if isinstance(stage, WholeStream):
            return stage.run()
        if spec is not None and plan.to is None:
            raise BadUsage(f"stage {plan.name} has an output. Give --to the name of a ring for it.")
        if plan.to is not None and (spec is not None or isinstance(stage, Function)):
            self._outlet = Outlet(plan, plan.to, reader, self._node, self._stop)
            await self._outlet.begin(spec)
        elif plan.to is not None and not self._node.may_be_a_sink:
            raise BadUsage(
                f"stage {plan.name} is a sink, so nothing can read ring {plan.to!r}. Leave that "
                "out, or have its start return a Spec."
            )
        outlet, batch, most = self._outlet, plan.seat.batch or 1, None
        shape = reader.loss_mask_shape
        mask_rows = reader.shape[0] // shape[0] if shape else 0
        row_bytes = row_bytes_of(reader)
        is_on_a_gpu = reader.device != "cpu"
        fills_in_place = spec is not None and not isinstance(stage, Windowed)
        while True:
            if outlet is not None and fills_in_place and batch > 1:
                most = await outlet.room(batch)
            if (block := await self._inlet.receive(most)) is None:
                return
            self._told_drops += block.dropped_rows
            self._end_offset = block.offset + block.rows
            is_counted = block.redelivered and self._end_offset <= self._node.progress.input_offset
            is_new = not (is_counted and self._node.is_in_a_pipeline)
            # A sink gets a block again, in case its kernels never ran.
            is_handled = (is_new or outlet is None) and await self._handle(block, mask_rows)
            if is_on_a_gpu:  # Its kernels keep the block for a while anyway.
                await AFTER_THE_OTHERS
            if is_handled and is_new:
                self._count(block, row_bytes)
            block.release()

    async def _handle(self, block: ipcpipe.ReadBlock, mask_rows: int) -> bool:
        """False if the workers have dropped it."""
        plan, outlet, reader, result = self._plan, self._outlet, self._inlet.reader, None
        if self._pool is not None and block.rows:
            result = self._pool.result_for(block, reader)
        if result is DROPPED:
            return False
        if outlet is None:
            if result is None:
                use_device(reader.device)  # Another stage on this thread may have another.
                plan.process(block, None)
            return True
        outlet.carry.follow(block, mask_rows, runs_on=reader.offset > 0)
        if result is not None:
            await outlet.send(result, block)
        elif isinstance(plan.stage, Windowed):
            use_device(reader.device)
            for placed in plan.stage.results(block, outlet.carry.origin):
                await outlet.send_placed(placed)
                use_device(reader.device)  # Another stage may have had a turn meanwhile.
        elif block.rows and isinstance(plan.stage, Function):
            use_device(reader.device)
            await outlet.send(Result(plan.result_of(plan.stage, block)), block)
        elif block.rows:
            out = await outlet.lend(block)
            use_device(reader.device)
            plan.process(block, out)
            outlet.send_lent(block)
        return True

    def _count(self, block: ipcpipe.ReadBlock, row_bytes: int) -> None:
        so_far = self._node.progress
        so_far.dropped_rows += max(0, block.offset - so_far.input_offset)
        so_far.input_offset = self._end_offset
        so_far.add_block(block, row_bytes)
        if self._outlet is not None:
            so_far.output_offset = self._outlet.carry.position
        self._node.save()

    def _count_the_end(self, told_by_the_reader: int) -> int:
        """Returns the rows that were lost after the last block."""
        so_far, end = self._node.progress, self._node.end_offset_of(self._plan.seat.ring)
        lost = told_by_the_reader if end is None else max(0, end - so_far.input_offset)
        so_far.dropped_rows += lost
        so_far.input_offset += lost
        if self._outlet is None and (kind := self._node.output_kind):  # Its input is gone.
            end = so_far.output_offset + lost
            if kind["decimation"]:
                end = -(-so_far.input_offset // Fraction(*kind["decimation"]))
            so_far.published_offset = max(so_far.published_offset, end)
        return lost

    async def _end(self, reader: ipcpipe.Reader, summary: Summary) -> None:
        seat = self._plan.seat
        is_whole = not (seat.lossy or seat.latest)  # Or else its total has drops that no block had.
        lost = self._count_the_end(max(0, reader.totals.dropped_rows - self._told_drops) * is_whole)
        if self._outlet is not None:
            await self._outlet.end(lost, self._node.progress.input_offset)
        self._node.show_ended(summary)
        reader.close()
        if self._outlet is not None:
            await self._outlet.close()

    def _finish(self) -> Summary:
        if not self._has_started:
            return {}
        self._stage.stopped = self._stop.requested
        with self._plan.blaming():
            returned = self._stage.finish()
        return returned if isinstance(returned, dict) else {}

    def _abort_the_output(self) -> None:
        if self._outlet is not None:
            self._outlet.abort()

    def _own_summary(self) -> Summary:
        return self._stage.summary if isinstance(self._stage, BuiltIn) else {}
