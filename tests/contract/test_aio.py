"""What only asyncio brings: cancellation, and many rings in one loop. See also `front`."""

import asyncio
import random
import threading

import numpy as np
import pytest

import ipcpipe
from ipcpipe import aio
from tests.support import faults, gpu
from tests.support.faults import Point
from tests.support.gpu import Gate
from tests.support.rings import PATIENCE, ROWS, full, send, take, take_all, value_of


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 100))


def small_ring(name, device, slots=4, **options):
    return aio.create(name, (ROWS,), "int32", slots=slots, device=device, **options)


async def once_waiting(point, call):
    """A task that has got as far as its first pause."""
    reached = asyncio.Event()
    faults.once(point, reached.set)
    task = asyncio.ensure_future(call)
    await reached.wait()
    return task


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_a_cancelled_receive_takes_no_block_and_stalls_no_writer(device, name, make_writer):
    async def main():
        writer = make_writer(device, slots=1)
        async with aio.attach(name) as reader:
            task = await once_waiting(Point.READER_WAITING, reader.receive())
            send(writer, 0)  # Its block is there before it learns that it was cancelled.
            await cancel(task)
            assert reader.totals.blocks == 0
            for value in range(3):
                with await reader.receive() as block:
                    assert value_of(block.array) == value
                send(writer, value + 1)

    run(main())


@pytest.mark.parametrize("call", ["claim", "write", "append"])
def test_a_cancelled_writer_has_sent_and_claimed_nothing(device, call, name, make_reader):
    async def main():
        async with small_ring(name, device, slots=1) as writer:
            reader = make_reader()
            await writer.write(full(0))
            arguments = () if call == "claim" else (full(7),)
            task = await once_waiting(Point.WRITER_WAITING, getattr(writer, call)(*arguments))
            assert take(reader, 1) == [0]
            await cancel(task)
            await writer.write(full(1))
        assert take_all(reader) == [1]

    run(main())


@pytest.mark.long
def test_ten_thousand_cancellations_lose_no_block_and_leave_none_held(device, name):
    cancelled, rng = {"reader": 0, "writer": 0}, random.Random(1)

    async def despite_cancellations(who, start):
        while True:
            task = asyncio.ensure_future(start())
            for _ in range(rng.randrange(6)):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                return task.result()
            cancelled[who] += 1

    async def write(writer):
        while min(cancelled.values()) < 10_000:
            number = writer.totals.blocks
            if number % 2:
                await despite_cancellations("writer", lambda n=number: writer.write(full(n)))
            else:
                with await despite_cancellations("writer", writer.claim) as block:
                    block.array[:] = number
        await writer.close()

    async def main():
        async with small_ring(name, device, slots=2) as writer, aio.attach(name) as reader:
            writing, seen = asyncio.ensure_future(write(writer)), 0
            while True:
                try:
                    block = await despite_cancellations("reader", reader.receive)
                except ipcpipe.EndOfStream:
                    break
                with block:  # With two slots, one block left held would stop the writer for good.
                    assert block.seq == value_of(block.array) == seen
                seen += 1
            await writing
            assert seen == writer.totals.blocks > 100

    run(main())


def test_the_semaphore_wakes_a_task_with_no_timer_to_help(name, make_peer, monkeypatch):
    monkeypatch.setattr("ipcpipe._ring.event_loop.TICK", 1000)
    peer = make_peer()
    peer("writer = small_ring(name, 'cpu')")

    async def main():
        async with aio.attach(name) as reader:
            threads = set()
            for value in range(5):
                task = await once_waiting(Point.READER_WAITING, reader.receive())
                threads |= {each for each in threading.enumerate() if "relay" in each.name}
                peer(f"send(writer, {value})")
                with await task as block:
                    assert value_of(block.array) == value
        assert [each.is_alive() for each in threads] == [False]

    run(main())
    peer("writer.close()")


def test_a_waiting_task_is_not_tried_again_at_every_tick(name, make_writer, monkeypatch):
    monkeypatch.setattr("ipcpipe._ring.awaiting._LONGEST_SLEEP", 1000)
    make_writer("cpu")

    async def main():
        async with aio.attach(name) as reader:
            task, tries = await once_waiting(Point.READER_WAITING, reader.receive()), []
            faults.always(Point.READER_WAITING, lambda: tries.append(1))
            await asyncio.sleep(0.2)
            assert len(tries) <= 1
            reader.stop()
            with pytest.raises(ipcpipe.EndOfStream):
                await task

    run(main())


@pytest.mark.usefixtures("sweep")
def test_a_sleeping_task_learns_of_a_death(name, make_peer, monkeypatch):
    monkeypatch.setattr("ipcpipe._ring.awaiting._LONGEST_SLEEP", 1000)
    first, second = make_peer(), make_peer()
    first("writer = small_ring(name, 'cpu')")

    async def main():
        async with aio.attach(name) as reader:
            task = await once_waiting(Point.READER_WAITING, reader.receive())
            first.kill()
            with pytest.raises(ipcpipe.WriterLost):
                await task
        async with small_ring(name, "cpu", slots=1) as writer:
            second("reader = ipcpipe.attach(name)")
            await writer.write(full(0))
            task = await once_waiting(Point.WRITER_WAITING, writer.write(full(1)))
            second.kill()
            await task

    run(main())


def test_one_loop_serves_sixteen_rings(name):
    async def write(ring):
        async with small_ring(ring, "cpu", slots=2) as writer:
            await writer.wait_for_readers(1)
            await writer.append(np.repeat(np.arange(50, dtype="int32"), ROWS))

    async def read(ring):
        async with aio.attach(ring) as reader:
            return [value_of(block.array) async for block in reader]

    async def main():
        rings = [f"{name}-{number}" for number in range(16)]
        return await asyncio.gather(*map(read, rings), *map(write, rings))

    assert run(main())[:16] == [list(range(50))] * 16


def test_a_ring_that_is_never_empty_lets_other_tasks_run(name, make_writer):
    writer, turns = make_writer("cpu", slots=8), []

    async def count_turns():
        while True:
            turns.append(None)
            await asyncio.sleep(0)

    async def main():
        async with aio.attach(name) as reader:
            send(writer, *range(8))
            writer.close()
            counting = asyncio.ensure_future(count_turns())
            seen = [len(turns) async for _ in reader]
            await cancel(counting)
        assert len(set(seen)) == 8

    run(main())


def test_a_close_waits_beside_other_tasks_and_can_be_cancelled(name, make_peer):
    peer = make_peer()

    async def main():
        writer = await small_ring(name, "cpu")
        peer("reader = ipcpipe.attach(name)")
        await writer.write(full(1))
        until_it_drains = faults.reached(Point.BEFORE_DRAIN)
        closing = asyncio.ensure_future(writer.close())
        await asyncio.to_thread(until_it_drains)
        await cancel(closing)
        await writer.close()

    run(main())
    assert peer("take_all(reader)") == [1]


def test_a_reader_closes_behind_its_kernels_while_the_loop_runs(cuda, name, make_writer):
    gate, writer = Gate(), make_writer(cuda, slots=1)

    async def main():
        reader = await aio.attach(name)
        send(writer, 1)
        with gate:
            block = await reader.receive()
            with gate.stream:
                seen = gpu.snapshot(block.array)
            until_it_waits = faults.reached(Point.READER_WAITING_FOR_KERNELS)
            closing = asyncio.ensure_future(reader.close())
            await asyncio.to_thread(until_it_waits)
            with pytest.raises(ipcpipe.RingTimeout):
                writer.claim(timeout=0)
        await closing
        assert value_of(seen) == 1

    run(main())


def test_a_cancelled_attach_leaves_no_seat(name, make_writer):
    async def main():
        task = asyncio.ensure_future(aio.attach(name, timeout=PATIENCE))
        for _ in range(3):
            await asyncio.sleep(0)
        make_writer("cpu")
        await cancel(task)
        assert ipcpipe.status(name).readers == ()
        with pytest.raises(ipcpipe.RingTimeout, match=r"appeared in 0\.01 s"):
            await aio.attach(f"{name}-absent", timeout=0.01)

    run(main())
