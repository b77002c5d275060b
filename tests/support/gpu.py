"""Kernels for tests, on the real GPU or the simulated one. Every spin has a deadline."""

import functools
import gc
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

GATE_SECONDS = 10

_KERNELS = r"""
__device__ long long now() {
    long long ns;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(ns));
    return ns;
}
extern "C" __global__ void spin(volatile int* flags, long long limit_ns) {
    const long long deadline = now() + limit_ns;
    while (now() < deadline) if (flags && flags[0]) return;
    if (flags) flags[1] = 1;
}
extern "C" __global__ void poke(int* address) { *address = 1; }
"""


def cupy():
    import cupy

    return cupy


def is_simulated():
    return hasattr(cupy(), "SIMULATED")


@functools.cache
def _kernel(name):
    kernel = cupy().RawKernel(_KERNELS, name)
    if name == "spin":  # Loading a kernel waits for the device, so never do it behind a gate.
        kernel((1,), (1,), (0, 0))
        cupy().cuda.runtime.deviceSynchronize()
    return kernel


def warm_up():
    cupy().cuda.runtime.memGetInfo()
    if not is_simulated():
        _kernel("spin")
    array = cupy().empty(4, "int32")
    array.fill(1)  # Zero would be a memset, and load no kernel.
    snapshot(array).get()


def new_stream():
    return cupy().cuda.Stream(non_blocking=True)


def stream_at(handle):
    return cupy().cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


def capture():
    """A graph capture in the mode that affects every thread, as `torch.cuda.graph` makes."""
    if is_simulated():
        return cupy().cuda.runtime.Capture()
    return _real_capture()


@contextmanager
def _real_capture():
    import torch

    counter, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    counter += 1
    with torch.cuda.graph(graph):
        counter += 1
        yield
        counter += 1
    graph.replay()
    assert counter.item() == 3


def host(array):
    """A NumPy copy of a block's array, wherever that is."""
    return np.array(array) if isinstance(array, np.ndarray) else array.get()


def address(array):
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def snapshot(array):
    """Queue a copy on the current stream. It shows what a kernel there would have read."""
    if isinstance(array, np.ndarray):
        return array.copy()
    copy = cupy().empty(array.shape, array.dtype)
    cupy().copyto(copy, array)
    return copy


def assign(array, values):
    """Fill a block's array from NumPy, wherever it is."""
    if isinstance(array, np.ndarray):
        array[:] = values
    else:
        cupy().copyto(array, cupy().asarray(values))


def dawdle(seconds):
    """Queue a slow kernel on the current stream."""
    if is_simulated():
        cupy().cuda.get_current_stream().enqueue(lambda: time.sleep(seconds))
    else:
        _kernel("spin")((1,), (1,), (0, int(seconds * 1e9)))


def fault():
    """Queue a kernel that writes to an illegal address."""
    if is_simulated():
        cupy().cuda.get_current_stream().enqueue(cupy().cuda.runtime.fail_context)
    else:
        _kernel("poke")((1,), (1,), (8,))


def prepare_fault():
    if not is_simulated():
        _kernel("poke").compile()


_closed_gates = set()


class Gate:
    """Holds a stream until the host lets go, which makes a test of ordering exact.

    The garbage collector is paused meanwhile. A caught exception can keep a closed ring's GPU
    memory in a cycle, and freeing that would wait for every stream, this one too.
    """

    def __init__(self, stream=None):
        warm_up()
        self.stream = stream or new_stream()
        if is_simulated():
            self._opened, self._flags = threading.Event(), np.zeros(2, "int32")
        else:
            self._flags = np.frombuffer(cupy().cuda.alloc_pinned_memory(8), "int32", 2)

    def close(self):
        _closed_gates.add(self)
        gc.disable()
        self._flags[:] = 0
        if is_simulated():
            self._opened.clear()
            self.stream.enqueue(self._simulated_spin)
        else:
            arguments = (self._flags.ctypes.data, GATE_SECONDS * 10**9)
            _kernel("spin")((1,), (1,), arguments, stream=self.stream)

    def _simulated_spin(self):
        self._flags[1] = not self._opened.wait(GATE_SECONDS)

    def let_go(self):
        self._flags[0] = 1
        if is_simulated():
            self._opened.set()
        _closed_gates.discard(self)
        if not _closed_gates:
            gc.enable()

    def open(self):
        self.let_go()
        self.stream.synchronize()
        assert not self._flags[1], "something waited for the gate until its deadline"

    def __enter__(self):
        self.close()
        return self

    def __exit__(self, *_):
        self.open()
