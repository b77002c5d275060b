"""Launching a resident kernel on a ring's host memory, and the words shared with it."""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from ..interface import DeviceError, MappedRing
from .capture import beside_any_capture, ignore_other_threads_captures
from .context import CudaError, clean_ups, failed, on_gpu, runtime

_PORTABLE_AND_MAPPED = 3
_OUT_OF_TIME = 2
_NEVER = 2**64 - 1

# The fields of `ipcpipe::Seat` in resident.cuh.
Control = IntEnum(
    "Control",
    "HEAD CURSOR DESCRIPTORS PAYLOAD SLOTS BLOCK_BYTES ROW_BYTES START BUDGET_NS STOP_AT "
    "OUTCOME BLOCKS ROWS MISSING_ROWS DROPPED_ROWS",
    start=0,
)


class CudaResident:
    def __init__(self, ordinal: int, kernel: Any, threads: int, shared_bytes: int) -> None:
        if not isinstance(kernel, cupy.RawKernel):
            raise TypeError(f"kernel must be a cupy.RawKernel, not {type(kernel).__name__}")
        self._ordinal = ordinal
        self._kernel, self._threads, self._shared_bytes = kernel, threads, shared_bytes
        most = kernel.max_threads_per_block  # Compiles it, before any writer waits for us.
        if threads > most:
            raise ValueError(f"this kernel can have at most {most} threads, not {threads}")
        self._control = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.uint64)
        self._pinned: list[NDArray[Any]] = []
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._ended = cupy.cuda.Event(block=True, disable_timing=True)

    def launch(self, ring: MappedRing, seconds: float, args: Sequence[Any]) -> None:
        self._args = tuple(args)  # Their memory must outlive the kernel.
        with on_gpu(self._ordinal, "launch the resident kernel"):
            base = self._map(ring.memory)
            self._control[: Control.OUTCOME] = (
                *(base + at for at in ring.offsets),
                *(ring.slots, ring.block_bytes, ring.row_bytes, ring.start),
                int(seconds * 1e9),
                _NEVER,
            )
            seat = self._map(self._control)
            cupy.cuda.get_current_stream().synchronize()  # Whatever fills the arguments.
            clean_ups.pause()
            self._kernel(
                (1,),
                (self._threads,),
                (seat, *self._args),
                shared_mem=self._shared_bytes,
                stream=self._stream,
            )
            self._ended.record(self._stream)

    def _map(self, array: NDArray[Any]) -> int:
        runtime.hostRegister(array.ctypes.data, array.nbytes, _PORTABLE_AND_MAPPED)
        self._pinned.append(array)
        return int(runtime.pointerGetAttributes(array.ctypes.data).devicePointer)

    def stop_at(self, seq: int) -> None:
        self._control[Control.STOP_AT] = seq

    def wait(self) -> None:
        try:
            runtime.setDevice(self._ordinal)  # A new thread would start a context on GPU 0.
            ignore_other_threads_captures()
            self._ended.synchronize()
        except CudaError as error:
            raise failed(error) from error

    def ran_out_of_time(self) -> bool:
        return bool(self._control[Control.OUTCOME] == _OUT_OF_TIME)

    def counts(self) -> list[int]:
        return [int(word) for word in self._control[Control.BLOCKS : len(Control)]]

    def halt(self) -> None:
        self.stop_at(0)
        with suppress(CudaError), beside_any_capture():
            self._stream.synchronize()

    def close(self) -> None:
        self._args = ()
        clean_ups.resume()
        while self._pinned:
            array = self._pinned.pop()
            with suppress(DeviceError), on_gpu(self._ordinal, "unpin"):  # Lost with its context.
                runtime.hostUnregister(array.ctypes.data)
