"""The gate that other tests hold a stream with."""

import gc

from tests.support import gpu
from tests.support.gpu import Gate
from tests.support.rings import small_ring


def allocate_until_a_collection_is_due():
    return [[] for _ in range(2 * gc.get_threshold()[0])]


def test_garbage_that_holds_gpu_memory_is_not_freed_behind_a_gate(name):
    gate, free_bytes = Gate(), lambda: gpu.cupy().cuda.runtime.memGetInfo()[0]
    gc.collect()
    with small_ring(name, "cuda", fill="device") as writer, writer.claim() as block:
        array = block.array
    while_held = free_bytes()
    with gate:
        cycle = [array]
        cycle.append(cycle)
        del array, block, cycle
        allocate_until_a_collection_is_due()
        assert free_bytes() == while_held
    allocate_until_a_collection_is_due()
    assert free_bytes() > while_held


def test_collection_resumes_when_the_last_gate_opens():
    with Gate():
        with Gate():
            pass
        assert not gc.isenabled()
    assert gc.isenabled()
