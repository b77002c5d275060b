"""Attaching to a ring, and the reader that users hold."""

from typing import Literal, Self

from .._errors import EndOfStream
from .._protocol.layout import MAX_SLOTS
from .._shm.names import check_name
from . import arguments
from .attachment import AttachOptions
from .endpoint import Endpoint
from .read_block import ReadBlock, is_failure
from .reader_core import ReaderCore
from .status import RingStatus


def attach(
    name: str,
    *,
    timeout: float | None = None,
    label: str | None = None,
    device: str = "auto",
    lossy: bool = False,
    lookahead: int = 0,
    reconnect: bool | Literal["on_crash"] = False,
    spin: bool = False,
    stream: object = None,
    batch: int = 1,
    batch_wait: float = 0.0,
    latest: bool = False,
    mapped: bool = False,
    group: str | None = None,
    grace: float = 0.0,
    offset: int | None = None,
) -> "Reader":
    """Wait for a live ring, and return a Reader that gets every block published from then on.

        with ipcpipe.attach("rx", batch=64) as reader:
            for block in reader:
                kernel(block.array)

    name: The ring's name, as given to `create`.
    timeout: Seconds to wait for the ring. None waits for ever, and 0 only looks.
    label: This reader's name in messages and `status`. By default the program's.
    device: "auto" for wherever the ring is, "cpu" for read-only NumPy arrays, "cuda" or "cuda:N".
        Each works on any ring. On a GPU that is not the ring's, the reader uploads for itself.
    lossy: Never hold the writer back: get private copies, and skip blocks when behind.
    lookahead: Have `block.extended` run on for up to this many rows into the next block.
    reconnect: When the writer closes or dies, wait for the next writer of this name. With
        "on_crash", a writer that closes ends the stream.
    spin: Spend a whole core instead of sleeping, for lower latency.
    stream: A CUDA stream that every release waits for.
    batch: Get up to this many neighbouring blocks as one: as many as are complete.
    batch_wait: Let a batch grow until its first block was published this many seconds ago.
    latest: Be lossy, and always get the newest complete block.
    mapped: Get CuPy arrays that are the host's slots themselves, so that no upload is waited for.
    group: Share the stream with the readers that give this name: each block goes to one of them.
        A dead member's blocks go to another, and the third death on one block drops it.
    grace: Seconds for which the group keeps its place, and holds the writer back, after its last
        member dies. The first member sets it.
    offset: Where an earlier run of this reader had got to. Rows from there up to the first block
        count as dropped.

    Raises RingTimeout if no ring appears, RingError if it cannot be read on `device` or has 64
    readers already, and ValueError or TypeError for a bad argument. When it raises, even on Ctrl-C,
    it leaves nothing that the writer could wait for.
    """
    options = AttachOptions(
        name=check_name(name),
        label=arguments.check_label(label),
        device="cuda" if arguments.check_device(device) == "auto" and mapped else device,
        lossy=bool(lossy or latest),
        latest=bool(latest),
        mapped=bool(mapped),
        lookahead=arguments.check_count("lookahead", lookahead),
        batch=arguments.check_count("batch", batch, 1, MAX_SLOTS),
        batch_wait=arguments.check_seconds("batch_wait", batch_wait),
        reconnect="on_crash" if reconnect == "on_crash" else bool(reconnect),
        group=None if group is None else arguments.check_printable("group", group),
        grace=arguments.check_seconds("grace", grace),
        offset=None if offset is None else arguments.check_count("offset", offset),
        spin=bool(spin),
        stream=stream,
    )
    _check_they_go_together(options)
    core = ReaderCore(options)
    try:
        core.call(core.open, arguments.check_timeout(timeout))
        return Reader(core)
    except BaseException:
        core.abandon()
        raise


def _check_they_go_together(options: AttachOptions) -> None:
    lossy = options.lossy_option
    if options.lossy and options.lookahead:
        raise ValueError(
            f"a {lossy} reader may never get the next block. Drop {lossy} or lookahead."
        )
    if options.lossy and options.group:
        raise ValueError(f"a group gets every block, and a {lossy} reader does not. Drop one.")
    if options.grace and not options.group:
        raise ValueError("grace keeps a group's place. Give a group too, even for one reader.")
    if options.latest and options.batch > 1:
        raise ValueError("a latest reader gets only the newest block. Drop latest or batch.")
    if options.lossy and options.mapped:
        raise ValueError(
            f"a {lossy} reader gets copies, and not the slots. Drop {lossy} or mapped."
        )
    if options.device == "cpu" and options.mapped:
        raise ValueError(
            "mapped is for a GPU: device='cpu' always reads in place. Drop one of them."
        )
    if options.device == "cpu" and options.stream is not None:
        raise ValueError("a reader with device='cpu' waits for no CUDA stream. Drop one of them.")


class Reader(Endpoint):
    """One of a ring's readers, from `attach`.

    A `for` loop over it waits for each ReadBlock in turn, releases the one before, and ends with
    the stream. If the writer crashes, the loop raises WriterLost. Leaving its `with` closes it.

    It serves one thread at a time, but any thread or signal handler may call `stop` or `close`.
    """

    _core: ReaderCore

    def __init__(self, core: ReaderCore) -> None:
        self._core = core

    def receive(self, timeout: float | None = None, *, blocks: int | None = None) -> ReadBlock:
        """Wait for the next block or batch. Several may be held at once; release each one.

            with reader.receive(timeout=1) as block:
                kernel(block.array)

        timeout: Seconds to wait. None waits for ever, and 0 only looks. It cuts `batch_wait` short.
        blocks: Take no more than this many, even if `batch` allows it.

        After the last block it raises EndOfStream, or WriterLost if the writer crashed, as often
        as it is called. Raises RingTimeout, and RingError if the blocks that you hold keep the
        writer from sending another. Unless it returns a block it changes nothing, even on Ctrl-C.
        """
        if blocks is None:
            return self._core.call(self._core.receive, timeout)
        return self._core.call(self._core.receive_up_to, (timeout, blocks))

    def status(self) -> RingStatus:
        """As `ipcpipe.status`, for the very ring that this reads. It never waits.

        The name may by now be free, or a successor's. Once the last block of a ring that has ended
        is released, its state is "absent".

            behind = reader.status().blocks - block.seq
        """
        return self._core.call(self._core.status, None)

    @property
    def end_offset(self) -> int | None:
        """Where the stream ended, once `receive` has raised EndOfStream for a closed ring.

        It allows for rows that were dropped after the last block, and for blocks that this reader
        did not get. Until then, and after a crash or a `stop`, it is None.
        """
        return self._core.end_offset()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ReadBlock:
        """Release the block from the last step, and wait for the next."""
        try:
            return self._core.call(self._core.step, None)
        except EndOfStream:
            raise StopIteration from None

    def stop(self) -> None:
        """End the stream here: `receive` raises EndOfStream, and a loop ends.

        It only sets a flag, so it suits a signal handler. Held blocks stay valid, and the reader
        holds the writer back until `close`.

            signal.signal(signal.SIGTERM, lambda *_: reader.stop())
        """
        self._core.stop()

    def close(self) -> None:
        """Release every block, wait for the work queued on them, and leave the ring.

        It may be repeated. A `receive` that waits in another thread raises ClosedError. If Ctrl-C
        cuts it short, the reader keeps its slots until it is closed again or the process ends.

            reader = ipcpipe.attach("rx")
            try:
                process(reader)
            finally:
                reader.close()
        """
        self._core.close()

    def abort(self) -> None:
        """Close, and have a group take it as a death. Leaving the `with` by an exception does this.

        The blocks that it holds go to another member, and the group keeps its place for its grace.
        Outside a group it is the same as `close`.

            if not model.is_healthy():
                reader.abort()
        """
        self._core.plan_to_fail()
        self._core.close()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if is_failure(error_type):
            self._core.plan_to_fail()
        self.close()
