"""GPU arrays that are passed to `write`."""

from typing import Any

import cupy
import numpy as np

from ..interface import Array


class Borrowed:
    """Another library's GPU array. That library cannot know when our copy of it is over."""

    def __init__(self, source: Any) -> None:
        self.array = cupy.from_dlpack(source)
        self.shape, self.dtype = self.array.shape, self.array.dtype

    def __len__(self) -> int:
        return len(self.array)


def borrow(source: Any) -> Array:
    return source if isinstance(source, cupy.ndarray) else Borrowed(source)


def as_cupy(array: Array) -> Array:
    return array.array if isinstance(array, Borrowed) else array


def download(array: Array, out: np.ndarray[Any, Any]) -> None:
    as_cupy(array).get(out=out)
