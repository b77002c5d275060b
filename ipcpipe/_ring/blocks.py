"""What claimed and received blocks share: an array on loan, and the streams that use it."""

from typing import Any

from .._devices.interface import Array
from .._errors import ClosedError
from .entering import Enterable
from .loans import ReadLoan, WriteLoan


class Block(Enterable):
    __slots__ = ("_loan",)
    _loan: ReadLoan | WriteLoan
    _after_the_loan: str

    @property
    def seq(self) -> int:
        """The number of the (first) block: how many the writer published before it."""
        return self._loan.first

    @property
    def array(self) -> Array:
        """The rows, in place: NumPy in host memory, or CuPy on a GPU.

        On a GPU, the block is not passed on until the work is done that you queue on the stream
        that is current here. Raises ClosedError once the block is released or published.
        """
        loan = self._loan
        if loan.array is None:
            self._check_lent()
        if loan.tracker.follows_streams:
            loan.tracker.note_current(loan.streams)
        return loan.array

    def use_stream(self, stream: object) -> None:
        """Say that work on this block is queued on `stream`, so that it is waited for.

        `stream` is CuPy's, PyTorch's or anything with `__cuda_stream__`. It never waits. Raises
        ValueError for a block in host memory, and ClosedError once the block is given back.

            block.use_stream(side)
            with side:
                kernel(data)
        """
        self._check_lent()
        self._loan.tracker.note(self._loan.streams, stream)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """For `torch.from_dlpack(block)` and the like. The consumer's stream is waited for."""
        self._check_lent()
        options = dict(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)
        return self._loan.tracker.export_dlpack(self._loan.array, self._loan.streams, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        self._check_lent()
        return self._loan.tracker.dlpack_device()

    def __reduce__(self) -> Any:
        raise TypeError("a block cannot be copied or sent to another process. Copy its array.")

    def _check_lent(self) -> None:
        if self._loan.array is None:
            raise ClosedError(f"block {self.seq} {self._after_the_loan}")
