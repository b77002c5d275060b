"""A stage's output ring, which is made as soon as its shape is known."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from fractions import Fraction
from functools import partial
from typing import Any, Literal

import numpy as np

import ipcpipe

from ..node import Node
from ..outcome import BadUsage, Final
from ..stopping import Stop
from ..terminal import log
from .carry import Carry
from .masks import Masks
from .plan import BuiltIn, Placed, Plan, Windowed
from .results import Result, copy_into, use_device
from .turns import Wait, until

_DRAIN_SECONDS = 5.0  # After a stop signal.
_OF_THE_SAMPLES = ("datatype", "channels", "packed")


class Stopped(Exception):
    """A stop signal came while a result waited for room."""


class Outlet:
    def __init__(self, plan: Plan, name: str, reader: ipcpipe.Reader, node: Node, stop: Stop):
        self._plan, self._name, self._reader, self._node, self._stop = (
            plan,
            name,
            reader,
            node,
            stop,
        )
        progress, rate = node.progress, reader.metadata.get("sample_rate")
        is_continued = node.is_in_a_pipeline
        self.carry = Carry(progress.output_offset, progress.input_offset if is_continued else None)
        self.carry.rate = rate if isinstance(rate, int | float) and rate > 0 else None
        self._writer: ipcpipe.Writer | None = None
        self._claimed: ipcpipe.WriteBlock | None = None
        self._end = progress.published_offset  # Of what readers have had, from us or before us.
        self._spec: ipcpipe.Spec | None = None  # A class's own.
        self._no_rows: Any = None  # An empty result, which tells all but the length of a block.
        self._is_inferred = False  # That it keeps its rows, which the next result may disprove.

    async def begin(self, spec: ipcpipe.Spec | None) -> None:
        """`spec` is None for a function."""
        self._spec, self.carry.decimation = spec, self._plan.declared_decimation(spec)
        if self.carry.decimation is None and self._node.output_kind.get("decimation"):
            self.carry.decimation, self._is_inferred = Fraction(1), True
        if isinstance(self._plan.stage, Windowed):
            self.carry.overlap = self._plan.stage.overlap
        if spec is not None:
            self.carry.masks = self._masks_for(spec)
            await self._open(spec, "device", spec.shape[0] == self._reader.shape[0])

    def _masks_for(self, spec: ipcpipe.Spec) -> Masks | None:
        if not self._plan.keeps_inputs:
            return None
        if self._plan.declared_decimation(spec) is None:
            raise BadUsage(
                f"stage {self._plan.name} has keeps_inputs, but nothing says which of its rows "
                "come from which. Declare its decimation, even if that is 1."
            )
        shape, block = self._reader.loss_mask_shape, self._node.output_kind.get("shape", spec.shape)
        return None if shape is None else Masks(shape, block[0])

    async def send(self, result: Result, block: ipcpipe.ReadBlock) -> None:
        array = result.array
        if array is None or not len(array):
            self._no_rows = array if array is not None else self._no_rows
            return self._note_rows(0, block)
        if self._writer is None:
            await self._open_for(array, block)
        assert self._writer is not None
        if self._spec is None:
            self._check_kind(array.dtype, array.shape[1:])
        self._note_rows(len(array), block)
        start, block_rows = self._place(len(array)), self._writer.shape[0]
        done = max(0, self._end - start)
        while done < len(array):
            out = await self._claim(-(-(len(array) - done) // block_rows))
            piece = array[done : done + out.count * block_rows]
            copy_into(out.array[: len(piece)], piece)
            out.rows = len(piece)
            if result.time_ns is not None or result.missing_rows or result.metadata:
                _, out.time_ns, out.missing_rows, out.metadata = result
            self._publish(out, start + done)
            done += len(piece)

    async def send_placed(self, placed: Placed) -> None:
        assert self._writer is not None
        start, step = self.carry.place_at(placed.offset, len(placed.array)), self._writer.shape[0]
        for done in range(max(0, self._end - start), len(placed.array), step):
            out, piece = await self._claim(1), placed.array[done : done + step]
            use_device(self._writer.device)
            copy_into(out.array[: len(piece)], piece)
            out.rows, out.metadata = len(piece), dict(placed.metadata)
            self._publish(out, start + done)

    async def room(self, most: int) -> int:
        """How many neighbouring slots a class could be given now."""
        count = (await self._claim(most)).count
        self._give_back()
        return count

    async def lend(self, block: ipcpipe.ReadBlock) -> ipcpipe.WriteBlock:
        """For a class to fill. Then `send_lent`."""
        while (out := await self._claim(block.count)).count != block.count:
            self._give_back()
        assert self._spec is not None
        out.rows = expected_rows(block, self._reader, self._spec, self.carry.decimation)
        return out

    def send_lent(self, block: ipcpipe.ReadBlock) -> None:
        out = self._claimed
        assert out is not None
        self._note_rows(out.rows, block)
        if out.rows and (start := self._place(out.rows)) >= self._end:
            self._publish(out, start)
        else:  # It stays claimed, since a discarded slot is not free until its kernels have run.
            for part in out.parts:
                part.time_ns, part.missing_rows, part.metadata = None, 0, None

    async def end(self, lost_rows: int, end_offset: int) -> None:
        """Publish the gap at the end of the input. Then `close`."""
        self.carry.lose(lost_rows, end_offset)
        if self._writer is None and not (self._node.is_in_a_pipeline or self._stop.requested):
            like = np.zeros(0) if self._no_rows is None else self._no_rows
            log.warning("stage %s had no result, so ring %r is empty", self._plan.name, self._name)
            with suppress(Stopped):  # Or its readers would wait for ever.
                await self._open(ipcpipe.Spec((1, *like.shape[1:]), like.dtype), "host", False)
        self._give_back()
        end = self.carry.place(0, is_of_this_block=False)
        if self._writer is not None and end > self._end:
            self._writer.skip(end - self._end)
        self._end = max(self._end, end)
        self._note_the_end()

    async def close(self) -> None:
        """On a thread of its own, since its readers may take their turns on this one."""
        if (writer := self._writer) is None:
            return

        def close(timeout: float | None) -> None:
            use_device(writer.device)
            try:
                writer.close(timeout)
            except ipcpipe.RingTimeout as error:
                log.warning("%s", error)

        with ThreadPoolExecutor(2, "closing") as threads:
            closing = threads.submit(copy_context().run, close, None)
            try:
                await until(lambda: closing.done() or self._is_called_off())
            finally:
                if not closing.done():
                    threads.submit(close, _DRAIN_SECONDS if self._stop.requested else 0)
            await until(closing.done)
            closing.result()

    def abort(self) -> None:
        """May follow `close`."""
        if self._writer is not None:
            self._note_the_end()
            self._writer.abort()

    def _note_the_end(self) -> None:
        progress = self._node.progress
        progress.published_offset = self._end
        self._node.save()

    def _is_called_off(self) -> bool:
        self._node.check_readers()
        return self._stop.requested

    def _place(self, rows: int) -> int:
        # A class may keep rows for later. A function's result is of the block that it was given.
        is_bound = self._is_inferred or self._plan.stage.stateless
        return self.carry.place(rows, is_of_this_block=is_bound)

    def _note_rows(self, rows: int, block: ipcpipe.ReadBlock) -> None:
        """With a rate to stay true to, a block with no result leaves a gap."""
        if not self._is_inferred or rows == block.rows or (not rows and self.carry.rate):
            return
        if self._lacks_lookahead(block) and rows < block.rows:
            return
        self.carry.decimation, self._is_inferred = None, False
        self._node.save_output_kind(self._node.output_kind | {"decimation": None})
        if self.carry.rate:
            log.warning(
                "stage %s made %d rows of %d, after it had seemed to keep them, so the sample_rate "
                "of ring %r no longer holds. Declare its decimation.",
                *(self._plan.name, rows, block.rows, self._name),
            )

    def _lacks_lookahead(self, block: ipcpipe.ReadBlock) -> bool:
        """Before a gap or the end, a filter has too few rows for its last results."""
        return len(block.extended) < block.rows + self._plan.seat.lookahead

    async def _open_for(self, array: Any, block: ipcpipe.ReadBlock) -> None:
        rows, keeps_rows = len(array), len(array) == block.rows
        if decimation := self.carry.decimation or keeps_rows:  # The first block may be a short one.
            rows = -(-self._reader.shape[0] // Fraction(decimation))
        elif rows % block.count == 0:
            rows //= block.count
        try:
            spec = ipcpipe.Spec((rows, *array.shape[1:]), array.dtype)
        except (ValueError, TypeError) as error:
            raise Final(
                f"no ring can hold what stage {self._plan.name} returned: {error}"
            ) from None
        has_skipped = self._node.progress.blocks > 0 and not self.carry.rate
        fill: Literal["host", "device"] = "host" if isinstance(array, np.ndarray) else "device"
        await self._open(spec, fill, keeps_rows and not has_skipped)

    async def _open(
        self, spec: ipcpipe.Spec, fill: Literal["host", "device"], keeps_rows: bool
    ) -> None:
        node, carry = self._node, self.carry
        if not node.output_kind:
            self._is_inferred = keeps_rows and carry.decimation is None
            carry.decimation = Fraction(1) if self._is_inferred else carry.decimation
            ratio = carry.decimation and carry.decimation.as_integer_ratio()
            kind = {"shape": spec.shape, "dtype": str(spec.dtype), "decimation": ratio}
            node.save_output_kind(kind)
        self._check_kind(spec.dtype, spec.shape[1:])
        try:
            self._writer = ipcpipe.create(
                self._name,
                node.output_kind["shape"],
                spec.dtype,
                slots=self._plan.slots,
                metadata=self._metadata_for(spec),
                device=self._reader.device,
                fill=fill,
                loss_mask_shape=carry.masks.shape if carry.masks else None,
                offset=self._end,
            )
        except (ValueError, TypeError) as error:
            raise BadUsage(f"stage {self._plan.name}: {error}") from None
        self._kind = spec.dtype, spec.shape[1:]
        node.progress.has_ring = True
        node.save()
        if self._plan.readers:
            log.info("ring %r is waiting for readers: %d", self._name, self._plan.readers)
            await self._patiently(Wait(partial(self._writer.wait_for_readers, self._plan.readers)))
        await until(lambda: node.readers_are_seated() or self._is_called_off())

    def _metadata_for(self, spec: ipcpipe.Spec) -> dict[str, Any]:
        source, decimation = self._reader.metadata, self.carry.decimation
        is_alike = (spec.dtype, spec.shape[1:]) == (self._reader.dtype, self._reader.shape[1:])
        kept = {key: source[key] for key in source if is_alike or key not in _OF_THE_SAMPLES}
        kept.pop("sample_rate", None)
        if self.carry.rate and decimation:
            kept["sample_rate"] = float(Fraction(self.carry.rate) / decimation)
        if isinstance(self._plan.stage, BuiltIn):
            return kept | spec.metadata
        # A class that copies the input's metadata has not said that it still holds.
        own = {key: each for key, each in spec.metadata.items() if each != source.get(key, ...)}
        return kept | own

    def _check_kind(self, dtype: np.dtype[Any], row: tuple[int, ...]) -> None:
        if self._writer is not None and (dtype, row) == self._kind:
            return
        kind = self._node.output_kind
        if (str(dtype), list(row)) != (kind["dtype"], list(kind["shape"][1:])):
            raise Final(
                f"stage {self._plan.name} returned rows of {dtype} {row}, and its first result had "
                f"rows of {kind['dtype']} {tuple(kind['shape'][1:])}. Have it return one kind."
            )

    async def _claim(self, blocks: int) -> ipcpipe.WriteBlock:
        assert self._writer is not None
        if self._claimed is not None and self._claimed.count > blocks:
            self._give_back()
        if self._claimed is None:
            claim = partial(self._writer.claim, blocks=min(blocks, self._writer.slots))
            self._claimed = await self._patiently(Wait(claim, writes=self._name))
        return self._claimed

    async def _patiently(self, wait: Wait[Any]) -> Any:
        while True:
            try:
                return await wait
            except TimeoutError:
                if self._is_called_off():
                    raise Stopped from None

    def _give_back(self) -> None:
        if self._claimed is not None:
            self._claimed.discard()
            self._claimed = None

    def _publish(self, out: ipcpipe.WriteBlock, start: int) -> None:
        assert self._writer is not None
        stop, step = start + out.rows, self._writer.shape[0]
        if out.count == 1:
            self.carry.describe(out, range(start, stop))
        else:
            for part, first in zip(out.parts, range(start, stop, step), strict=False):
                self.carry.describe(part, range(first, min(first + step, stop)))
        if self.carry.masks is not None:
            lost = self.carry.masks.take(range(start, stop))
            out.loss_mask = lost if out.loss_mask is None else out.loss_mask
        if start > self._end:
            self._writer.skip(start - self._end)
            self._end = start
        out.publish()
        self._claimed, self._end = None, stop


def expected_rows(
    block: ipcpipe.ReadBlock,
    reader: ipcpipe.Reader,
    spec: ipcpipe.Spec,
    decimation: Fraction | None,
) -> int:
    """What `out.rows` starts as, so that a short block does not publish a slot's old rows."""
    most = block.count * spec.shape[0]
    if block.rows == block.count * reader.shape[0]:
        return most
    if decimation is None and spec.shape[0] == reader.shape[0]:
        return block.rows
    return most if decimation is None else min(most, block.rows // decimation)
