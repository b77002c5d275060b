"""Welch's arithmetic on the GPU. Samples arrive packed, and nothing waits until `power`."""

from typing import Any

import cupy
import numpy as np
from cupy.cuda import cufft
from numpy.typing import NDArray

from .welch import Plan

# Segments gather in one buffer of this size, so one FFT plan serves blocks of any size.
_BATCH_SAMPLES = 1 << 23
# A spectrogram cannot gather across blocks, so it has room for a large one in a single pass.
_ROW_BATCH_SAMPLES = 1 << 24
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

# A thread's x is one number of one row. LANES threads in y share that number's segments, or a
# long average would leave most of the GPU idle. The last row may be incomplete, and is left over.
_AVERAGE_KERNEL = r"""
extern "C" __global__ void average(const float2* spectra, long long segments, long long summed,
                                   const double* was_left, double* is_left, const int* order,
                                   const double* scale, float* out, long long first_row) {
    __shared__ double sums[LANES][COLUMNS];
    const unsigned i = blockIdx.x * COLUMNS + threadIdx.x;
    const unsigned row = i / (CHANNELS * BINS), place = i % (CHANNELS * BINS);
    const unsigned channel = place / BINS, bin = place % BINS;
    const long long start = (long long)row * AVERAGE - summed, stop = start + AVERAGE;
    const long long begin = start < 0 ? 0 : start, end = stop < segments ? stop : segments;
    const float2* column = spectra + channel * NFFT + order[bin];
    double sum = 0;
    for (long long segment = begin + threadIdx.y; segment < end; segment += LANES) {
        const float2 value = column[segment * NFFT * CHANNELS];
        sum += (double)value.x * value.x + (double)value.y * value.y;
    }
    sums[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y != 0 || start >= segments) return;
    for (int lane = 1; lane < LANES; lane++) sum += sums[lane][threadIdx.x];
    if (start < 0) sum += was_left[place];
    if (stop > segments) is_left[place] = sum;
    else out[first_row * CHANNELS * BINS + i] = (float)(sum * scale[bin]);
}
"""


class _OnGpu:
    """A buffer of `capacity` segments, and the means to fill and transform it."""

    def __init__(self, plan: Plan, capacity: int, kernels: str = "", **more: int) -> None:
        self._plan, self._capacity = plan, capacity
        self._bins = plan.channels * plan.nfft
        constants = {
            "SCALAR": _C_TYPES[plan.scalar.str[1:]],
            "WIDE": "float" if plan.scalar.itemsize < 4 or not plan.centre else "double",
            "CENTRE": plan.centre,
            "NFFT": plan.nfft,
            "HOP": plan.hop,
            "CHANNELS": plan.channels,
            "PARTS": plan.row_shape[1],
            **more,
        }
        defines = "".join(f"#define {name} {value}\n" for name, value in constants.items())
        self._module = cupy.RawModule(code=defines + _KERNELS + kernels)
        self._unpack_kernel = self._module.get_function("unpack")
        self._window = cupy.asarray(plan.window().astype(np.float32))
        self._batch = cupy.zeros((capacity, self._bins), np.complex64)
        self._fft = cufft.Plan1d(plan.nfft, cufft.CUFFT_C2C, capacity * plan.channels)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return cupy.empty(shape, dtype)

    def _unpack(self, tail: Any, rows: Any, first: int, segments: int, out: Any) -> None:
        samples = segments * self._bins
        self._unpack_kernel(
            (-(-samples // _THREADS),),
            (_THREADS,),
            (tail, len(tail), rows, first * self._plan.hop, samples, self._window, out),
        )


def _widened(rows: Any) -> Any:
    return rows.astype(np.float32) if rows.dtype == np.float16 else rows


class GpuEngine(_OnGpu):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, max(1, _BATCH_SAMPLES // (plan.channels * plan.nfft)))
        self._add_power = self._module.get_function("add_power")
        self._filled = 0
        self._power = cupy.zeros((plan.channels, plan.nfft), np.float64)

    def add_segments(self, tail: Any, rows: Any, count: int) -> None:
        tail, rows, done = _widened(tail), _widened(rows), 0
        while done < count:
            segments = min(count - done, self._capacity - self._filled)
            self._unpack(tail, rows, done, segments, self._batch[self._filled :])
            done += segments
            self._filled += segments
            if self._filled == self._capacity:
                self._transform()

    def clear(self) -> None:
        self._filled = 0
        self._power.fill(0)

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


class GpuRowEngine(_OnGpu):
    def __init__(
        self, plan: Plan, average: int, scale: NDArray[np.float64], block_rows: int
    ) -> None:
        # The whole buffer is transformed each time, so it is no larger than a block needs.
        most = max(1, _ROW_BATCH_SAMPLES // (plan.channels * plan.nfft))
        capacity = min(most, -(-block_rows // plan.hop))
        lanes = min(32, max(1, min(average, capacity) // 16))
        columns = 32 * max(1, _THREADS // (32 * lanes))
        sizes = {"AVERAGE": average, "BINS": plan.bins, "LANES": lanes, "COLUMNS": columns}
        super().__init__(plan, capacity, _AVERAGE_KERNEL, **sizes)
        self._kernel = self._module.get_function("average")
        self._average, self._threads = average, (columns, lanes)
        self._row_size = plan.channels * plan.bins
        self._order, self._scale = cupy.asarray(plan.order().astype(np.int32)), cupy.asarray(scale)
        # Two, since one launch reads the old sum while it writes the new.
        self._left_over = [cupy.zeros(self._row_size, np.float64) for _ in range(2)]

    def average(self, tail: Any, rows: Any, count: int, summed: int, out: Any) -> None:
        tail, rows, first_row = _widened(tail), _widened(rows), 0
        for done in range(0, count, self._capacity):
            segments = min(count - done, self._capacity)
            self._unpack(tail, rows, done, segments, self._batch)
            self._fft.fft(self._batch, self._batch, cufft.CUFFT_FORWARD)
            numbers = -(-(summed + segments) // self._average) * self._row_size
            sources = (self._batch, segments, summed, *self._left_over, self._order, self._scale)
            self._kernel(
                (-(-numbers // self._threads[0]),), self._threads, (*sources, out, first_row)
            )
            self._left_over.reverse()
            whole, summed = divmod(summed + segments, self._average)
            first_row += whole
