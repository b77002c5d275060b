"""Named pipes for the GPU: one writer, and up to 64 readers in any processes.

    with ipcpipe.create("rx", shape=(4096, 2), dtype="int16") as writer:    # One process
        writer.wait_for_readers(1)
        writer.append(samples)

    with ipcpipe.attach("rx") as reader:                                    # Another
        for block in reader:
            print(block.array.sum())

Start with `help(ipcpipe.create)` and `help(ipcpipe.attach)`.
"""

from ._errors import (
    ClosedError,
    EndOfStream,
    RingChanged,
    RingError,
    RingExists,
    RingTimeout,
    WriterLost,
)
from ._ring.clean import clean
from ._ring.core import Totals
from ._ring.read_block import ReadBlock, ReadPart
from ._ring.reader import Reader, attach
from ._ring.resident import Resident, resident, resident_header
from ._ring.select import select
from ._ring.stage import Spec, Stage
from ._ring.status import FieldStatus, GroupStatus, ReaderStatus, RingStatus, rings, status
from ._ring.write_block import WriteBlock, WritePart
from ._ring.writer import Writer, create

__version__ = "0.1.0"

__all__ = [
    "ClosedError",
    "EndOfStream",
    "FieldStatus",
    "GroupStatus",
    "ReadBlock",
    "ReadPart",
    "Reader",
    "ReaderStatus",
    "Resident",
    "RingChanged",
    "RingError",
    "RingExists",
    "RingStatus",
    "RingTimeout",
    "Spec",
    "Stage",
    "Totals",
    "WriteBlock",
    "WritePart",
    "Writer",
    "WriterLost",
    "attach",
    "clean",
    "create",
    "resident",
    "resident_header",
    "rings",
    "select",
    "status",
]
