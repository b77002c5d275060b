"""Welch's arithmetic on the GPU. Samples arrive packed, and nothing waits until `power`."""

from typing import Any

import cupy
import numpy as np
from cupy.cuda import cufft
from numpy.typing import NDArray

from .welch import Plan

# Segments gather in one buffer of this size, so one FFT plan serves blocks of any size.
_BATCH_SAMPLES = 1 << 23
_THREADS = 256

_C_TYPES = {
    "b1": "bool",
    "i1": "signed char",
    "u1": "unsigned char",
    "i2": "short",
    "u2": "unsigned short",
    "i4": "int",
    "u4": "unsigned",
    "i8": "long long",
    "u8": "unsigned long long",
    "f2": "float",  # Widened first: NVRTC has no half without the toolkit's headers.
    "f4": "float",
    "f8": "double",
}

_KERNELS = r"""
extern "C" __global__ void unpack(const SCALAR* tail, long long kept, const SCALAR* rows,
                                  long long first_row, long long samples, const float* window,
                                  float2* out) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= samples) return;
    const unsigned k = i % NFFT, channel = i / NFFT % CHANNELS, segment = i / NFFT / CHANNELS;
    const long long row = first_row + (long long)segment * HOP + k;
    const SCALAR* sample = row < kept ? tail + (row * CHANNELS + channel) * PARTS
                                      : rows + ((row - kept) * CHANNELS + channel) * PARTS;
    const float re = (WIDE)sample[0] - (WIDE)CENTRE;
    const float im = PARTS == 2 ? (WIDE)sample[PARTS - 1] - (WIDE)CENTRE : 0;
    out[i] = make_float2(re * window[k], im * window[k]);
}

extern "C" __global__ void add_power(const float2* spectra, long long segments, double* power) {
    const unsigned bin = blockIdx.x * blockDim.x + threadIdx.x;
    if (bin >= NFFT * CHANNELS) return;
    double sum = 0;
    for (long long segment = blockIdx.y; segment < segments; segment += gridDim.y) {
        const float2 value = spectra[segment * NFFT * CHANNELS + bin];
        sum += (double)value.x * value.x + (double)value.y * value.y;
    }
    atomicAdd(&power[bin], sum);
}
"""


class GpuEngine:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._bins = plan.channels * plan.nfft
        constants = {
            "SCALAR": _C_TYPES[plan.scalar.str[1:]],
            "WIDE": "float" if plan.scalar.itemsize < 4 or not plan.centre else "double",
            "CENTRE": plan.centre,
            "NFFT": plan.nfft,
            "HOP": plan.hop,
            "CHANNELS": plan.channels,
            "PARTS": plan.row_shape[1],
        }
        defines = "".join(f"#define {name} {value}\n" for name, value in constants.items())
        module = cupy.RawModule(code=defines + _KERNELS)
        self._unpack = module.get_function("unpack")
        self._add_power = module.get_function("add_power")
        self._window = cupy.asarray(plan.window().astype(np.float32))
        self._capacity = max(1, _BATCH_SAMPLES // self._bins)
        self._batch = cupy.zeros((self._capacity, self._bins), np.complex64)
        self._filled = 0
        self._fft = cufft.Plan1d(plan.nfft, cufft.CUFFT_C2C, self._capacity * plan.channels)
        self._power = cupy.zeros((plan.channels, plan.nfft), np.float64)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return cupy.empty(shape, dtype)

    def add_segments(self, tail: Any, rows: Any, count: int) -> None:
        if rows.dtype == np.float16:
            tail, rows = tail.astype(np.float32), rows.astype(np.float32)
        done = 0
        while done < count:
            segments = min(count - done, self._capacity - self._filled)
            samples, out = segments * self._bins, self._batch[self._filled :]
            self._unpack(
                (-(-samples // _THREADS),),
                (_THREADS,),
                (tail, len(tail), rows, done * self._plan.hop, samples, self._window, out),
            )
            done += segments
            self._filled += segments
            if self._filled == self._capacity:
                self._transform()

    def power(self) -> NDArray[np.float64]:
        if self._filled:
            self._transform()
        return np.asarray(self._power.get())

    def _transform(self) -> None:
        self._fft.fft(self._batch, self._batch, cufft.CUFFT_FORWARD)
        columns = -(-self._bins // _THREADS)
        lanes = min(self._filled, max(1, 1024 // columns))
        self._add_power((columns, lanes), (_THREADS,), (self._batch, self._filled, self._power))
        self._filled = 0
