"""A simulated GPU, shaped like the part of CuPy that ipcpipe uses.

The real CUDA back end runs on it unchanged. Work is deferred to a thread per stream, and memory
and events are shared between processes, so a missing wait reads stale data here too.
"""

import ctypes

import numpy as np

from . import cuda
from .cuda import runtime

SIMULATED = True


class ndarray:
    """Device memory. The host sees it only through `get`."""

    def __init__(self, shape, dtype, memptr, strides=None):
        assert not np.dtype(dtype).names
        nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if strides is not None and nbytes:
            nbytes = int(np.dot(np.subtract(shape, 1), strides)) + np.dtype(dtype).itemsize
        buffer = (ctypes.c_ubyte * nbytes).from_address(memptr.ptr)
        buffer.owner = memptr
        self.contents = np.ndarray(shape, dtype, buffer, 0, strides if nbytes else None)
        assert self.contents.flags.aligned, "misaligned address"

    shape = property(lambda self: self.contents.shape)
    dtype = property(lambda self: self.contents.dtype)
    nbytes = property(lambda self: self.contents.nbytes)
    data = property(lambda self: cuda.Pointer(self.contents.ctypes.data, self.contents))
    strides = property(lambda self: self.contents.strides)

    flags = property(lambda self: self.contents.flags)

    def reshape(self, *shape):
        assert self.flags.c_contiguous
        return _wrap(self.contents.reshape(*shape))

    def view(self, dtype):
        return _wrap(self.contents.view(dtype))

    def __len__(self):
        return len(self.contents)

    def __getitem__(self, index):
        return _wrap(self.contents[index])

    def __setitem__(self, index, values):
        assert isinstance(values, ndarray) or np.isscalar(values)
        values = values.contents if isinstance(values, ndarray) else values
        cuda.get_current_stream().enqueue(lambda: self.contents.__setitem__(index, values))

    def fill(self, value):
        cuda.get_current_stream().enqueue(lambda: self.contents.fill(value))

    def get(self, out=None):
        out = np.empty(self.shape, self.dtype) if out is None else out
        stream = cuda.get_current_stream()
        stream.enqueue(lambda: np.copyto(out, self.contents))
        stream.synchronize()
        return out

    def __dlpack__(self, *, stream=None, **_):
        if stream != -1:
            runtime.order(cuda.get_current_stream().ptr, 0 if stream in (None, 1) else stream)
        return self

    def __dlpack_device__(self):
        return (2, 0)


class RawKernel:
    """Takes a Python function for its source."""

    max_threads_per_block = 1024

    def __init__(self, function):
        self.function = function

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        (stream or cuda.get_current_stream()).enqueue(lambda: self.function(*args))


def _wrap(contents):
    array = ndarray.__new__(ndarray)
    array.contents = contents
    return array


def empty(shape, dtype):
    return _wrap(np.full(shape, 0x55, dtype))


def asarray(array, dtype=None):
    return array if isinstance(array, ndarray) else _wrap(np.array(array, dtype))


def copyto(target, source):
    cuda.get_current_stream().enqueue(lambda: np.copyto(target.contents, source.contents))


def from_dlpack(source):
    return source.__dlpack__(stream=cuda.get_current_stream().ptr or 1, max_version=(1, 0))
