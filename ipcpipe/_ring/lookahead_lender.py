"""Lending every block with the first rows of the next."""

from .._protocol.descriptors import Descriptor
from .._protocol.read_cursor import Pending
from .attachment import Attachment
from .lender import Lender
from .loans import ReadingOwner, ReadLoan


class LookaheadLender(Lender):
    def __init__(self, owner: ReadingOwner, attachment: Attachment, previous: Lender | None):
        super().__init__(owner, attachment, previous)
        self._rows_ahead, self._blocks_ahead = attachment.options.lookahead, 1

    def poll(self, hurry: bool) -> ReadLoan | Pending:
        first = self.last.stop
        batch = self.cursor.find(first, self.owner.most_blocks)
        return batch if isinstance(batch, Pending) else self._with_lookahead(first, batch, hurry)

    def _with_lookahead(self, first: int, batch: Descriptor, hurry: bool) -> ReadLoan | Pending:
        cursor = self.cursor
        following = cursor.rows_that_follow(first + batch.blocks)
        # The last block waits for its own turn, so that no more than one block is ever copied.
        must_wait = isinstance(following, Pending) or (
            following and not self._runs_on(first, batch)
        )
        lendable = max(1, batch.blocks - 1) if must_wait else batch.blocks
        if self._batch_wait and (why := self._leave_to_grow(first, batch, lendable, hurry)):
            return why
        if lendable < batch.blocks:
            batch = cursor.descriptors.read(first % self._slots, lendable)
            following = cursor.rows_that_follow(first + lendable)
        if isinstance(following, Pending):
            return following
        loan = self._in_place(first, batch)
        if following:
            self._extend(loan, min(following, self._rows_ahead))
        return loan

    def _runs_on(self, first: int, batch: Descriptor) -> bool:
        """Whether the next block's rows lie straight after the batch's."""
        is_full = batch.rows == batch.blocks * self._block_rows
        return is_full and (first + batch.blocks) % self._slots > 0

    def _extend(self, loan: ReadLoan, extra: int) -> None:
        slot, rows = loan.first % self._slots, loan.descriptor.rows
        start = slot * self._block_rows
        if self._runs_on(loan.first, loan.descriptor):
            loan.extended = self._importer.all_rows[start : start + rows + extra]
            return
        following = (slot + 1) % self._slots * self._block_rows
        parts = [range(start, start + rows), range(following, following + extra)]
        # This slot's buffer is free: the writer saw the kernels of its last block complete.
        loan.extended = self._importer.copy_rows(slot, self._block_rows + self._rows_ahead, parts)
