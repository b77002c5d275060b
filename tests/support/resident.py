"""A resident kernel that logs each block: in CUDA, and in Python for the simulated GPU."""

import ctypes
import fcntl
import struct
import time
from pathlib import Path

import numpy as np

import ipcpipe
from tests.support import gpu

# The words of a log: the host's order, the last one seen, and then a row per block.
HOLD, QUIT, FAULT = 1, 2, 3
FIELDS = ["seq", "offset", "rows", "bytes", "missing_rows", "dropped_rows", "time_ns", "sum"]
LOG_ROWS = 4096

SOURCE = r"""
extern "C" __global__ void log_blocks(ipcpipe::Seat* seat, volatile long long* log) {
    __shared__ unsigned long long sum;
    ipcpipe::Reader reader(seat);
    while (const ipcpipe::Block* block = reader.next()) {
        if (threadIdx.x == 0) {
            sum = 0;
            const auto deadline = ipcpipe::detail::now() + 10000000000ull;
            log[1] = log[0];
            while (log[0] == 1 && ipcpipe::detail::now() < deadline) {}
            if (log[0] == 3) *(volatile int*)8 = 1;
        }
        if (__syncthreads_or(threadIdx.x == 0 && log[0] == 2)) return;
        long long part = 0;
        for (unsigned i = threadIdx.x; i < block->rows; i += blockDim.x)
            part += ((const int*)block->data)[i];
        atomicAdd(&sum, part);
        __syncthreads();
        if (threadIdx.x) continue;
        const unsigned long long fields[] = {
            block->seq, block->offset, block->rows, block->bytes, block->missing_rows,
            block->dropped_rows, (unsigned long long)block->time_ns, sum};
        for (int i = 0; i < 8; i++) log[8 + block->seq % 4096 * 8 + i] = fields[i];
    }
}
"""


def _words(address, count, kind=ctypes.c_uint64):
    return (kind * count).from_address(address)


def _simulated(seat_address, log_address):
    seat, log = _words(seat_address, 15), _words(log_address, 8 + 8 * LOG_ROWS, ctypes.c_int64)
    head, cursor, descriptors, payload, slots, block_bytes, row_bytes, seq, budget = seat[:9]
    deadline = time.monotonic_ns() + budget
    while seq < seat[9] and time.monotonic_ns() < deadline:
        if seq >= _words(head, 1)[0]:
            time.sleep(0.0002)
            continue
        log[1] = log[0]
        while log[0] == HOLD and time.monotonic_ns() < deadline:
            time.sleep(0.0002)
        if log[0] in (QUIT, FAULT):
            return log[0] == FAULT and gpu.cupy().cuda.runtime.fail_context()
        offset, rows, missing, dropped, when = _words(descriptors + seq % slots * 64, 5)
        total = sum(_words(payload + seq % slots * block_bytes, rows, ctypes.c_int32))
        at = 8 + seq % LOG_ROWS * 8
        log[at : at + 8] = seq, offset, rows, rows * row_bytes, missing, dropped, when, total
        seat[11:15] = seat[11] + 1, seat[12] + rows, seat[13] + missing, seat[14] + dropped
        _words(cursor, 1)[0] = seq = seq + 1
    seat[10] = 1 if seq >= seat[9] else 2


def lose_the_seats_lock(name):
    """Drop every lock that this process has on a ring, and change nothing else."""
    everything = struct.pack("hhqqi4x", fcntl.F_UNLCK, 0, 0, 0, 0)
    for link in Path("/proc/self/fd").iterdir():
        if link.resolve().name == f"ipcpipe.{name}":
            fcntl.fcntl(int(link.name), fcntl.F_OFD_SETLK, everything)


class Logger:
    def __init__(self):
        cupy, shape = gpu.cupy(), (1 + LOG_ROWS, 8)
        if gpu.is_simulated():
            self.kernel, self.log = cupy.RawKernel(_simulated), np.zeros(shape, "int64")
        else:
            import cupyx

            self.kernel = cupy.RawKernel(ipcpipe.resident_header() + SOURCE, "log_blocks")
            self.log = cupyx.zeros_pinned(shape, "int64")

    def start(self, name, **options):
        options = {"seconds": 20, "timeout": 30, **options}
        return ipcpipe.resident(name, self.kernel, (self.log.ctypes.data,), **options)

    def order(self, what):
        self.log[0, 0] = what

    def is_holding(self):
        return self.log[0, 1] == HOLD

    def column(self, field, start, stop):
        return self.log[1 + start : 1 + stop, FIELDS.index(field)].tolist()
