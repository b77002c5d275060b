"""The `cat` stage: a ring's samples on standard output, as they lie in the ring."""

import fcntl
import math
import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import ipcpipe

from ..engine.plan import BuiltIn
from ..outcome import BadUsage, Failure
from ..samples import RESTARTED, SampleFormat, any_format_of, as_bytes, format_of
from ..standard_streams import READER_GONE, STDOUT, write_some
from ..terminal import log

_REDIRECT = "Pipe it into a program, or add > FILE."
_WARNING_SECONDS = 1.0


class Cat(BuiltIn):
    catches_up = True
    device = "cpu"

    def __init__(self) -> None:
        super().__init__()
        if os.isatty(STDOUT):
            raise BadUsage(f"stage cat's standard output is a terminal. {_REDIRECT}")
        if fcntl.fcntl(STDOUT, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise BadUsage(f"stage cat's standard output is not open for writing. {_REDIRECT}")
        self._written = 0
        self._gaps = _GapWarnings()
        self.summary = {"written_bytes": 0}

    def start(self, source: ipcpipe.Spec) -> None:
        self._layout = _layout_of(self.reader)
        log.info("writing %s", self._layout)

    def process(self, block: ipcpipe.ReadBlock, out: ipcpipe.WriteBlock | None) -> None:
        if block.restarted and (new_layout := _layout_of(self.reader)) != self._layout:
            raise Failure(
                f"the new writer of ring {self.reader.name!r} sends {new_layout}, and the output "
                f"so far is {self._layout}. It ends here: start the next program again for the "
                "rest."
            )
        self._gaps.follow(block, self._written)
        if not self._write(block.array):
            self.reader.stop()

    def finish(self) -> None:
        self._gaps.flush()
        self.summary = {"written_bytes": self._written}

    def _write(self, array: Any) -> bool:
        """False if nobody reads any more.

        It copies: `vmsplice` would leave the pipe pointing at a slot that the writer reuses.
        """
        try:
            while True:
                count = write_some(STDOUT, array)
                self._written += count
                if count == array.nbytes:
                    return True
                array = as_bytes(array)[count:]
        except OSError as error:
            if error.errno in READER_GONE:
                return False
            raise Failure(
                f"cannot write to standard output: {error.strerror}. It took the first "
                f"{self._written:,} bytes. Make room, or send it elsewhere."
            ) from None


class _GapWarnings:
    """The output cannot mark a gap, so the log does: in one line a second at most."""

    def __init__(self) -> None:
        self._unreported: Counter[str] = Counter()
        self._first_byte = 0
        self._last_warning = -math.inf

    def follow(self, block: ipcpipe.ReadBlock, written: int) -> None:
        parts: Sequence[ipcpipe.ReadBlock | ipcpipe.ReadPart]
        parts = block.parts if block.count > 1 else [block]
        restarted, skipped_blocks = block.restarted, block.skipped_blocks
        for part in parts:
            restarted |= RESTARTED in part.metadata
            if part.dropped_rows or skipped_blocks or part.missing_rows or restarted:
                if not self._unreported:
                    self._first_byte = written + block.array[: part.offset - block.offset].nbytes
                self._unreported += {
                    "rows dropped": part.dropped_rows,
                    "blocks skipped": skipped_blocks,
                    "rows filled with zeros": part.missing_rows,
                    "restarts": int(restarted),
                }
                restarted, skipped_blocks = False, 0
            if self._unreported and time.monotonic() - self._last_warning >= _WARNING_SECONDS:
                self.flush()

    def flush(self) -> None:
        if self._unreported:
            counts = ", ".join(f"{what} {count:,}" for what, count in self._unreported.items())
            log.warning("the output has gaps from byte %d on: %s", self._first_byte, counts)
            self._unreported.clear()
            self._last_warning = time.monotonic()


def _layout_of(reader: ipcpipe.Reader) -> str:
    """What the next program has to be told. Its byte order is the ring's, not the source's."""
    if reader.dtype.names:
        return f"rows of shape {reader.shape[1:]} and NumPy dtype {reader.dtype}"
    sample_format, values = any_format_of(reader.dtype), math.prod(reader.shape[1:])
    with suppress(ValueError):
        says_complex = SampleFormat.parse(reader.metadata.get("datatype")).is_complex
        if says_complex and not sample_format.is_complex and values % 2 == 0:
            sample_format, values = format_of(reader.dtype, paired=True), values // 2
    rate = reader.metadata.get("sample_rate")
    is_known = type(rate) in (int, float)
    return (
        f"{sample_format.name}, {values} channel{'s' * (values != 1)}, "
        f"{f'{rate:.15g} samples a second' if is_known else 'at an unknown rate'}, "
        f"in rows of {reader.dtype.name} {reader.shape[1:]}"
    )
