"""Named pipes for the GPU: one writer, any number of readers, in any processes."""

from ._blocks import ReadBlock, WriteBlock
from ._clean import clean
from ._create import create
from ._endpoint import Totals
from ._protocol.errors import (
    ClosedError,
    EndOfStream,
    RingChanged,
    RingError,
    RingExists,
    RingTimeout,
    WriterLost,
)
from ._reader import Reader, attach
from ._resident import Resident, resident, resident_header
from ._status import ReaderStatus, RingStatus, rings, status
from ._writer import Writer

__version__ = "0.1.0"

__all__ = [
    "ClosedError",
    "EndOfStream",
    "ReadBlock",
    "Reader",
    "ReaderStatus",
    "Resident",
    "RingChanged",
    "RingError",
    "RingExists",
    "RingStatus",
    "RingTimeout",
    "Totals",
    "WriteBlock",
    "Writer",
    "WriterLost",
    "attach",
    "clean",
    "create",
    "resident",
    "resident_header",
    "rings",
    "status",
]
