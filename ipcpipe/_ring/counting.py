"""A reader's totals, which are worked out from the last block that it took.

A descriptor says how far the stream has got. For a reader that takes every block, that differs from
its totals by a constant, the loan's `correction`. So most blocks cost no arithmetic, and taking one
is a single store, which Ctrl-C cannot leave half done.
"""

from .._protocol.descriptors import Descriptor
from .loans import Counts, ReadLoan

NO_BLOCKS = Descriptor(0, 0, 0, 0, 0, 0, 0, 0, 0, False, False)


def counts_through(loan: ReadLoan) -> Counts:
    return Counts(*map(int.__add__, _position(loan), loan.correction))


def set_counts(loan: ReadLoan, counts: Counts) -> None:
    loan.correction = Counts(*map(int.__sub__, counts, _position(loan)))


def count_after(last: ReadLoan, loan: ReadLoan) -> None:
    """Give a loan the totals of the one before it, and its own."""
    batch, dropped_rows = loan.descriptor, loan.descriptor.dropped_rows
    if not joined_late(last):  # The writer's count also has the drops among skipped blocks.
        dropped_rows = batch.dropped_so_far - last.descriptor.dropped_so_far
    _count(last, loan, dropped_rows)


def count_alone(last: ReadLoan, loan: ReadLoan) -> None:
    """The same, where the writer's count of drops says nothing of this reader's."""
    batch, before = loan.descriptor, last.descriptor
    runs_on = loan.first == last.stop and batch.offset == before.offset + before.rows
    has_losses = batch.missing_rows or batch.dropped_rows or loan.skipped_blocks
    if runs_on and before.blocks and not has_losses:
        loan.correction = last.correction
    else:
        _count(last, loan, batch.dropped_rows)


def _count(last: ReadLoan, loan: ReadLoan, dropped_rows: int) -> None:
    batch = loan.descriptor
    own = batch.blocks, batch.rows, batch.missing_rows, dropped_rows, loan.skipped_blocks
    set_counts(loan, Counts(*map(int.__add__, counts_through(last), own)))


def joined_late(last: ReadLoan) -> bool:
    """Whether the writer had begun without us, and we have had no block to tell us its drops."""
    return not last.descriptor.blocks and last.stop > 0


def _position(loan: ReadLoan) -> Counts:
    batch = loan.descriptor
    rows = batch.offset + batch.rows - batch.dropped_so_far
    return Counts(blocks=loan.stop, rows=rows, dropped_rows=batch.dropped_so_far)
