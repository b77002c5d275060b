"""The library's exceptions. Each way that a stream can end has its own."""


class RingError(Exception):
    """The base of every error about a ring. Bad arguments are ValueError or TypeError.

    From `append`, `rows_taken` says how many of the array's rows were taken before it.
    """

    __module__ = "ipcpipe"
    rows_taken = 0


class EndOfStream(RingError):
    """The writer closed the ring, and this reader has had every block."""

    __module__ = "ipcpipe"


class WriterLost(RingError):
    """The writer died or aborted, and this reader has had every block that was complete."""

    __module__ = "ipcpipe"


class RingExists(RingError):
    """A live writer has the name."""

    __module__ = "ipcpipe"


class RingChanged(RingError):
    """The writer's successor made a ring that this reconnecting reader cannot go on with."""

    __module__ = "ipcpipe"


class ClosedError(RingError):
    """This reader, writer or block was closed, released or published before the call."""

    __module__ = "ipcpipe"


class RingTimeout(RingError, TimeoutError):
    """A wait ran out of time. It names the peer that was waited for, and is a TimeoutError too."""

    __module__ = "ipcpipe"
