"""The blocks that writers and readers lend out."""

from typing import TYPE_CHECKING, Any, Self

from ._arguments import check_count, decode_metadata, encode_metadata
from ._backends.interface import Array, Streams, StreamTracker
from ._protocol.errors import ClosedError
from ._protocol.layout import BLOCK_METADATA_BYTES, Descriptor

if TYPE_CHECKING:
    from weakref import ref

    from ._feeds import Feed
    from ._reader import Reader
    from ._writer import Writer


class _Block:
    """A view that is lent for a while, and the streams that touch it meanwhile.

    It refers to its lender weakly, so that one dropped without `close` lets its peers go at once.
    """

    __slots__ = ("_array", "_seq", "_streams", "_tracker")
    _array: Array
    _seq: int
    _streams: Streams
    _tracker: StreamTracker | None  # None once the loan is over.
    _after_the_loan: str

    @property
    def seq(self) -> int:
        """How many blocks the writer published before this one."""
        return self._seq

    @property
    def array(self) -> Array:
        """The block in place. On a GPU, work on the stream that is current here is waited for."""
        (self._tracker or self._lent()).note_current(self._streams)
        return self._array

    def use_stream(self, stream: object) -> None:
        """Have the slot wait for what is queued on `stream` when this block is given back."""
        self._lent().note(self._streams, stream)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        options = dict(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)
        return self._lent().export_dlpack(self._array, self._streams, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._lent().dlpack_device()

    def __enter__(self) -> Self:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("a block cannot be copied or sent to another process. Copy its array.")

    def _lent(self) -> StreamTracker:
        if self._tracker is None:
            raise ClosedError(f"block {self._seq} {self._after_the_loan}")
        return self._tracker


class WriteBlock(_Block):
    """A claimed slot. Leaving its `with` publishes it, unless by an exception."""

    __slots__ = ("_metadata", "_missing_rows", "_rows", "_time_ns", "_writer")
    _after_the_loan = "was published or discarded, or its writer was closed. Claim another."

    def __init__(
        self, writer: "ref[Writer]", seq: int, array: Array, rows: int, tracker: StreamTracker
    ) -> None:
        self._writer: ref[Writer] | None = writer
        self._seq = seq
        self._array = array
        self._tracker = tracker
        self._streams = {}
        self._rows = rows
        self._missing_rows = 0
        self._time_ns: int | None = None
        self._metadata: dict[str, Any] | None = None

    @property
    def rows(self) -> int:
        """How many of the array's rows to publish. All of them, unless you set it."""
        return self._rows

    @rows.setter
    def rows(self, rows: int) -> None:
        self._lent()
        self._rows = check_count("rows", rows, 0, len(self._array))

    @property
    def missing_rows(self) -> int:
        """How many of those rows you filled with zeros, for want of data."""
        return self._missing_rows

    @missing_rows.setter
    def missing_rows(self, rows: int) -> None:
        self._lent()
        self._missing_rows = check_count("missing_rows", rows, 0, len(self._array))

    @property
    def time_ns(self) -> int | None:
        """The Unix time of the first row. None stands for the time of the publish."""
        return self._time_ns

    @time_ns.setter
    def time_ns(self, time_ns: int | None) -> None:
        self._lent()
        self._time_ns = check_time(time_ns)

    @property
    def metadata(self) -> dict[str, Any]:
        """Up to 4 KiB of JSON that travels with this block."""
        if self._metadata is None:
            self._metadata = {}
        return self._metadata

    @metadata.setter
    def metadata(self, metadata: dict[str, Any] | None) -> None:
        self._lent()
        encode_metadata(metadata, BLOCK_METADATA_BYTES)
        self._metadata = metadata

    def publish(self) -> None:
        """Send the block, without waiting. After a ValueError or TypeError it is still yours."""
        writer = self._writer() if self._writer else None
        if writer is None:
            raise ClosedError(f"block {self._seq} {self._after_the_loan}")
        writer._call(writer._publish, self)

    def discard(self) -> None:
        """Give the slot back unsent. Does nothing after a publish, a discard or a close."""
        writer = self._writer() if self._writer else None
        if writer is not None and writer._closed_because is None:
            writer._call(writer._discard, self)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None and self._writer is not None:
                self.publish()
        finally:
            if self._writer is not None:
                self.discard()


class ReadBlock(_Block):
    """A received block. Its slot is not reused until it is released."""

    __slots__ = (
        "_descriptor",
        "_extended",
        "_feed",
        "_index",
        "_metadata",
        "_reader",
        "_restarted",
        "_skipped_blocks",
    )
    _after_the_loan = "was released, and its slot may hold later data. Copy what you keep."
    _reader: "ref[Reader] | None"
    _restarted: bool
    _skipped_blocks: int

    def __init__(
        self, feed: "Feed", seq: int, index: int, descriptor: Descriptor, array: Array
    ) -> None:
        self._feed = feed
        self._seq = seq
        self._index = index
        self._descriptor = descriptor
        self._array = self._extended = array
        self._streams = {}
        self._metadata: bytes | dict[str, Any] = b""

    @property
    def extended(self) -> Array:
        """`array`, then up to `lookahead` rows of the next block, in one piece."""
        self._lent().note_current(self._streams)
        return self._extended

    @property
    def offset(self) -> int:
        """The stream index of the first row, dropped rows included."""
        return self._descriptor[0]

    @property
    def rows(self) -> int:
        return self._descriptor[1]

    @property
    def missing_rows(self) -> int:
        """How many rows inside this block the writer filled with zeros."""
        return self._descriptor[2]

    @property
    def dropped_rows(self) -> int:
        """The writer's gap just before this block."""
        return self._descriptor[3]

    @property
    def time_ns(self) -> int:
        """The Unix time of the first row, or failing that of the publish."""
        return self._descriptor[4]

    @property
    def skipped_blocks(self) -> int:
        """How many blocks this reader passed over just before this one."""
        return self._skipped_blocks

    @property
    def restarted(self) -> bool:
        """Whether this is the first block from a new writer, after a reconnection."""
        return self._restarted

    @property
    def metadata(self) -> dict[str, Any]:
        if isinstance(self._metadata, bytes):
            self._metadata = decode_metadata(self._metadata)
        return self._metadata

    def release(self) -> None:
        """Give the slot back once the work queued so far is done. Never waits; may be repeated."""
        reader = self._reader() if self._reader else None
        if reader is not None and reader._closed_because is None:
            reader._call(reader._release, self)

    def __exit__(self, *_: object) -> None:
        self.release()


def check_time(time_ns: Any) -> int | None:
    return None if time_ns is None else check_count("time_ns", time_ns, -(2**63))
