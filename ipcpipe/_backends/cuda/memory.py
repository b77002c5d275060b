"""GPU memory outside CuPy's pool, which lasts as long as any view of it."""

from typing import Any
from weakref import WeakValueDictionary

import cupy
import numpy as np

from ..interface import Array, DeviceError
from .context import OUT_OF_MEMORY, CudaError, runtime, when_dropped

# The driver carves smaller allocations from a shared page, and would export all of it.
_GRANULE = 2 << 20

# CUDA cannot open a handle in the process that made it, so those are looked up instead.
_by_handle: "WeakValueDictionary[bytes, Slab]" = WeakValueDictionary()


class Slab:
    def __init__(self, ordinal: int, address: int) -> None:
        self.ordinal = ordinal
        self.address = address

    @classmethod
    def allocate(cls, ordinal: int, nbytes: int) -> "Slab":
        try:
            slab = cls(ordinal, runtime.malloc(nbytes))
        except CudaError as error:
            if error.status != OUT_OF_MEMORY:
                raise
            raise DeviceError(
                f"it needs {nbytes:,} bytes on cuda:{ordinal}, which has "
                f"{runtime.memGetInfo()[0]:,} free. Use fewer slots or smaller blocks"
            ) from None
        when_dropped(slab, ordinal, runtime.free, slab.address)
        return slab

    @classmethod
    def allocate_for_export(cls, ordinal: int, nbytes: int) -> "Slab":
        return cls.allocate(ordinal, -(-nbytes // _GRANULE) * _GRANULE)

    @classmethod
    def open(cls, ordinal: int, handle: bytes, lease: object) -> "Slab":
        slab = _by_handle.get(handle)
        if slab is None:
            slab = _by_handle[handle] = cls(ordinal, runtime.ipcOpenMemHandle(handle))
            when_dropped(slab, ordinal, _close_import, slab.address, lease)
        return slab

    def export(self) -> bytes:
        handle: bytes = runtime.ipcGetMemHandle(self.address)
        _by_handle[handle] = self
        return handle

    def view(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        nbytes = int(np.prod(shape)) * dtype.itemsize
        memory = cupy.cuda.UnownedMemory(self.address, nbytes, self, self.ordinal)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


def _close_import(address: int, lease: object) -> None:
    # Kernels on a kept view may be queued. Wait here, where other threads can still run.
    runtime.deviceSynchronize()
    runtime.ipcCloseMemHandle(address)
