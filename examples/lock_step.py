"""With one slot, block n + 1 is not copied before block n has been processed."""

import argparse
import multiprocessing
import os
import time

import ipcpipe

RING, ROWS = f"step-{os.getpid()}", 1024


def produce(device: str) -> None:
    with ipcpipe.create(RING, ROWS, "int32", slots=1, device=device) as writer:
        writer.wait_for_readers(1, timeout=60)
        for seq in range(20):
            with writer.claim() as block:  # Waits for the consumer, and for its kernels.
                block.metadata = {"claimed": time.monotonic_ns()}
                block.array[:] = seq


def consume() -> None:
    processed = 0
    with ipcpipe.attach(RING, timeout=60) as reader:
        for block in reader:  # Ends when the producer closes.
            assert block.metadata["claimed"] > processed
            time.sleep(0.01)  # However long this takes, the block stays as it is.
            assert block.array.sum() == ROWS * block.seq
            processed = time.monotonic_ns()
    print(f"{reader.totals.blocks} blocks went in lock-step, and then the end")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    device = parser.parse_args().device
    multiprocessing.get_context("fork").Process(target=produce, args=(device,)).start()
    consume()
