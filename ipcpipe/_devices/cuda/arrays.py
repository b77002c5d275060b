"""GPU arrays that are passed to `write` or `append`."""

from typing import Any

import cupy
import numpy as np

from ..interface import Array
from .capture import ignore_other_threads_captures


class GpuSource:
    def __init__(self, array: Array, *, is_borrowed: bool) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.is_borrowed = (
            is_borrowed  # Another library's, which cannot know when our copy is over.
        )

    @classmethod
    def of(cls, source: Any) -> "GpuSource":
        if isinstance(source, cupy.ndarray):
            return cls(source, is_borrowed=False)
        return cls(cupy.from_dlpack(source), is_borrowed=True)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice) -> "GpuSource":
        return GpuSource(self.array[rows], is_borrowed=self.is_borrowed)

    def download(self, out: np.ndarray[Any, Any]) -> None:
        ignore_other_threads_captures()  # The ring may be on the CPU, whose threads are unprepared.
        self.array.get(out=out)
