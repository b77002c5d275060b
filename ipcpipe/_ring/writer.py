"""Making a ring, and the writer that users hold."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike, DTypeLike

from .._devices import writer_device
from .._devices.interface import DeviceError
from .._errors import RingError
from .._protocol.description import Description
from .._protocol.layout import MAX_SLOTS
from .._shm.names import check_name
from . import arguments
from .dtypes import check_dtype
from .endpoint import Endpoint
from .write_block import WriteBlock
from .writer_core import CreateOptions, WriterCore

_METADATA_BYTES = 1 << 20


def create(
    name: str,
    shape: int | Sequence[int],
    dtype: DTypeLike,
    *,
    slots: int | None = None,
    metadata: Mapping[str, Any] | None = None,
    device: str = "auto",
    fill: Literal["host", "device"] = "host",
    stream: object = None,
    mode: int = 0o600,
    claims: int = 1,
    loss_mask_shape: tuple[int, int] | None = None,
    offset: int = 0,
) -> "Writer":
    """Make a ring and return its Writer. A dead writer's ring of that name is replaced.

        with ipcpipe.create("rx", shape=(4096, 2), dtype="int16") as writer:
            writer.wait_for_readers(1)
            writer.append(samples)

    name: What readers attach to: 1 to 100 letters, digits, '_', '.' and '-'.
    shape, dtype: One full block. Axis 0 counts rows, such as samples or frames. A structured dtype
        gives each block named fields: `block["image"]`.
    slots: How many blocks the ring holds, up to 1,024. By default 4 to 256, to suit their size,
        and one more for each of the `claims` after the first.
    metadata: A JSON dict for readers. Its `sample_rate`, in rows a second, spaces a batch's times.
    device: "cuda", "cuda:N", "cpu", or "auto" for a GPU if one works and else the CPU.
    fill: "host" for NumPy blocks that a publish uploads, or "device" for CuPy ones.
    stream: A CUDA stream that uploads run on, and that a device-filled publish waits for.
    mode: The permissions of the ring's files, such as 0o660 to let a group's CPU readers in.
    claims: How many claims may be open at once.
    loss_mask_shape: Room for `block.loss_mask`: (packet times in a block, inputs).
    offset: The first row's offset, for a writer that carries on another's stream. Readers that
        reconnect count the rows from their last up to there as dropped.

    It does not wait for readers. Raises RingExists if a live writer has the name, RingError if the
    ring does not fit or CUDA was asked for and is absent, and ValueError or TypeError for a bad
    argument. Nothing is left behind when it raises.
    """
    name, block_shape = check_name(name), arguments.check_shape(shape)
    slots = 0 if slots is None else arguments.check_count("slots", slots, 1, MAX_SLOTS)
    description = Description(
        name=name,
        generation=secrets.token_hex(8),
        shape=block_shape,
        dtype=check_dtype(dtype, len(block_shape)),
        slots=slots,
        claims=arguments.check_count("claims", claims, 1, slots or MAX_SLOTS),
        fill=fill,
        device=arguments.check_device(device),
        gpu_uuid=None,
        metadata=arguments.decode_metadata(arguments.encode_metadata(metadata, _METADATA_BYTES)),
        loss_mask_shape=arguments.check_mask_shape(loss_mask_shape, block_shape[0]),
        offset=arguments.check_count("offset", offset, 0, 2**62),
    )
    if fill not in ("host", "device"):
        raise ValueError(f"fill must be 'host' or 'device', not {fill!r}")
    if arguments.check_count("mode", mode) & ~0o066 != 0o600:
        raise ValueError(f"mode must be like 0o600, 0o660 or 0o666, not {mode:#o}")
    try:
        chosen = writer_device(device)
    except DeviceError as error:
        raise RingError(
            f"ring {name!r} cannot be put on {device}: {error}. Fix that, or use device 'cpu'."
        ) from None
    core = WriterCore(name)
    try:
        core.call(core.open, CreateOptions(description, chosen, stream, mode))
        return Writer(core)
    except BaseException:
        core.abort()
        raise


class Writer(Endpoint):
    """A ring's one writer, from `create`.

    Fill slots in place with `claim`, or copy arrays in with `write` or `append`. Leaving its `with`
    closes it, and leaving by an exception aborts it. It serves one thread at a time, but any thread
    or signal handler may call `close` or `abort`. After those, other calls raise ClosedError.
    """

    _core: WriterCore

    def __init__(self, core: WriterCore) -> None:
        self._core = core

    def claim(self, timeout: float | None = None, *, blocks: int = 1) -> WriteBlock:
        """Wait for a free slot, and lend it as a WriteBlock to fill and publish.

            with writer.claim(blocks=64) as block:
                fill(block.array)    # block.count * writer.shape[0] rows

        timeout: Seconds to wait. None waits for ever, and 0 only looks.
        blocks: Take up to this many neighbouring slots: as many as are free, and at least one.

        Raises RingTimeout, which names the reader in the way. Raises RingError if as many claims
        are open as `create` allowed, or appended rows await `flush`. Unless it returns a block it
        changes nothing, even on Ctrl-C.
        """
        return self._core.call(self._core.claim, (timeout, blocks))

    def write(
        self,
        array: Any,
        timeout: float | None = None,
        *,
        missing_rows: int = 0,
        time_ns: int | None = None,
        metadata: dict[str, Any] | None = None,
        loss_mask: ArrayLike | None = None,
    ) -> None:
        """Wait for a free slot, and publish a copy of `array` as one block.

            for frame in camera:
                writer.write(frame[None], metadata={"exposure": camera.exposure})

        array: 0 to `shape[0]` rows, from NumPy, CuPy or anything with DLPack. It is never cast.
        timeout: Seconds to wait. None waits for ever, and 0 only looks.
        missing_rows, time_ns, metadata, loss_mask: As on a WriteBlock.

        It first sends any rows that `append` has left. Raises RingTimeout, or ValueError or
        TypeError for a wrong array or field, and then sends nothing of `array`.
        """
        request = array, timeout, missing_rows, time_ns, metadata, loss_mask
        self._core.call(self._core.write, request)

    def append(
        self, array: Any, timeout: float | None = None, *, time_ns: int | None = None
    ) -> None:
        """Copy in any number of rows, and publish each block as it fills. Waits for free slots.

            for chunk in source:     # of any lengths
                writer.append(chunk)
            writer.flush()

        array: Rows from NumPy, CuPy or anything with DLPack. They are never cast.
        timeout: Seconds for the whole call. None waits for ever.
        time_ns: The Unix time of the array's first row. Blocks that start later in this array get
            their times from it and the `sample_rate` in the ring's metadata, if there is one.

        Rows that do not fill a block stay unsent until the next `append`, `write`, `skip`, `flush`
        or `close`. After any RingError, go on from `array[error.rows_taken :]`.
        Raises ValueError or TypeError for a wrong array.
        """
        self._core.call(self._core.append, (array, timeout, time_ns, 0))

    def flush(self) -> None:
        """Publish the rows that `append` has left, as a short block. It never waits.

        writer.append(last_rows)
        writer.flush()    # Readers get them now.
        """
        self._core.call(self._core.flush, None)

    def skip(self, rows: int) -> None:
        """Count `rows` as dropped. Readers see the gap before the next block.

        It never waits. It first sends any rows that `append` has left. On a ring that allows
        several claims, the gap comes after all that have been made so far.

            try:
                writer.write(samples, timeout=0)
            except ipcpipe.RingTimeout:
                writer.skip(len(samples))
        """
        self._core.call(self._core.skip, rows)

    def set_counters(
        self, counters: Mapping[str, int], *, by_input: Mapping[str, Iterable[int]] | None = None
    ) -> None:
        """Show running totals of your own in `status`, `ipcpipe top` and the metrics.

        A ring has room for 32, each named by up to 32 of a-z, 0-9 and '_'; beyond that it raises
        ValueError. Counters that are left out keep their values. It never waits.

            writer.set_counters({"packets": packets, "bad_packets": bad})

        by_input: Up to 16 more, each with a value for every input of the ring's `loss_mask_shape`.
        """
        self._core.call(self._core.set_counters, (counters, by_input))

    def wait_for_readers(self, n: int, timeout: float | None = None) -> None:
        """Wait until `n` lossless readers are attached, so that they miss no block.

        Each member of a group counts as one.
        Raises RingTimeout after `timeout` seconds. None waits for ever.

            writer.wait_for_readers(2, timeout=30)
        """
        self._core.call(self._core.wait_for_readers, (n, timeout))

    def close(self, timeout: float | None = None) -> None:
        """End the stream, free the name, and wait for lossless readers to release every block.

        Rows that `append` has left are sent. Open claims are not, and if a later one was published,
        their rows count as dropped. If one thread both writes and reads a ring, this would wait for
        itself for ever, so without a `timeout` it skips that thread's own readers. While a group
        has blocks left to do, the name stays taken, so that a restarted member can find them.

        After a RingTimeout the writer is closed all the same, and the readers can still finish.
        Raises RingError if the writer's own GPU work fails, and readers then see a crash. It may be
        repeated, and a second call from another thread can shorten the wait.

            writer.close(timeout=5)
        """
        self._core.plan_to_finish(timeout)
        self._core.close()

    def abort(self) -> None:
        """End as a crash does: readers get what was published, and then WriterLost.

        It does not wait for readers, and gives its own queued uploads 2 s. It may be repeated.

            if not source.is_healthy():
                writer.abort()
        """
        self._core.abort()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        elif self._core.closed_because is None:
            self.abort()
