"""Small rings whose blocks are each full of one number."""

import os
import sys
import time

import numpy as np

import ipcpipe
from tests.support.gpu import host

ROWS = 1024
PATIENCE = 30


def small_ring(name, device, slots=4, **options):
    return ipcpipe.create(name, (ROWS,), "int32", slots=slots, device=device, **options)


def full(value, rows=ROWS):
    return np.full(rows, value, "int32")


def send(writer, *values, timeout=PATIENCE):
    for value in values:
        writer.write(full(value), timeout=timeout)


def value_of(array):
    """The one number in an array. A torn one fails."""
    (value,) = np.unique(host(array))
    return int(value)


def take(reader, count, timeout=PATIENCE):
    values = []
    for _ in range(count):
        with reader.receive(timeout) as block:
            values.append(value_of(block.array))
    return values


def send_batch(writer, *values):
    """As one claim, which must get all of its slots."""
    wait_for_uploads()
    with writer.claim(PATIENCE, blocks=len(values)) as block:
        assert block.count == len(values)
        for place, value in enumerate(values):
            block.array[place * ROWS : (place + 1) * ROWS].fill(value)


def values_of(block):
    """The number in each block of a batch."""
    rows = host(block.array)
    return [value_of(rows[part.offset - block.offset :][: part.rows]) for part in block.parts]


def take_batch(reader, timeout=PATIENCE):
    with reader.receive(timeout) as block:
        return values_of(block)


def take_all(reader):
    return [value_of(block.array) for block in reader]


def files_of(name):
    """What a ring has in /dev/shm."""
    ours = (f"sem.ipcpipe.{name}@",)
    files = os.listdir("/dev/shm")
    return [file for file in files if file == f"ipcpipe.{name}" or file.startswith(ours)]


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))


def wait_until(condition):
    """For a state that another process is bound to reach."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def wait_for_uploads():
    """Until all that this process has queued on the GPU is done."""
    if "cupy" in sys.modules:
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()
