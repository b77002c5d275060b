"""The start and the end of a source's ring: waiting for its readers, and letting them drain it."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import ipcpipe

from ..node import Node
from ..outcome import Failure
from ..stopping import POLL_SECONDS, Stop
from ..terminal import log


@dataclass(frozen=True)
class ProducerOptions:
    device: str
    readers: int | None
    block_bytes: int | None
    slots: int | None
    blocks: int | None
    bytes_per_second: float | None
    drain_timeout: float


def wait_for_readers(writer: ipcpipe.Writer, readers: int | None, node: Node, stop: Stop) -> None:
    if readers:
        log.info("ring %r is waiting for readers: %d", writer.name, readers)
        stop.patiently(partial(writer.wait_for_readers, readers))
    while not (stop.requested or node.readers_are_seated()):
        stop.sleep(POLL_SECONDS / 5)


def drain(writer: ipcpipe.Writer, node: Node, stop: Stop, drain_timeout: float) -> None:
    """Close, for as long as it takes; but after a stop signal, only for `drain_timeout`."""

    def close(timeout: float | None) -> None:
        try:
            writer.close(timeout)
        except ipcpipe.RingTimeout as error:
            with suppress(Failure):  # A reader that has failed for good has said so itself.
                node.check_readers()
                log.warning("%s", error)

    if stop.requested:
        close(drain_timeout)
    else:
        # On a thread of its own, so that the signal thread is free for a second signal.
        with stop.calling(lambda: threading.Thread(target=close, args=(drain_timeout,)).start()):
            close(None)
