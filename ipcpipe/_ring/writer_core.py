"""What each of a writer's calls does."""

import math
from contextlib import suppress
from functools import partial
from threading import get_ident
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from .._devices import as_array
from .._devices.interface import Array, Device, DeviceError, row_on_gpu
from .._errors import ClosedError, RingError
from .._protocol import layout
from .._protocol.description import Description
from . import arguments
from .claims import Claims
from .core import BEYOND_REPAIR, Core, Totals
from .hosted_ring import HostedRing
from .loans import Draft, Fate, WriteLoan
from .notes import check_loss_mask, encode_notes, encode_with_times, ns_per_row
from .waiting import deadline_after
from .write_block import WriteBlock
from .writer_waits import WriterWaits


class CreateOptions(NamedTuple):
    description: Description
    device: Device
    stream: object
    mode: int


class WriterCore(Core):
    """`call` runs the methods that take one request. The others may come from any thread."""

    role = "writer"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._ring = HostedRing(name)
        self._remainder: WriteLoan | None = None  # The block that `append` has begun.
        self._counters: dict[str, int] = {}
        self._input_counters: dict[str, tuple[int, ...]] = {}
        self._ends_cleanly = False  # Until `plan_to_finish` says otherwise.
        self._close_deadline, self._closing_thread = math.inf, 0

    def open(self, options: CreateOptions) -> None:
        self.keep_until_closed()
        self.device, ring = options.device, self._ring
        self.move_to_this_thread()
        try:
            ring.open(options.description, options.device, options.stream, options.mode)
        except DeviceError as error:
            raise RingError(f"ring {self.name!r} cannot be made: {error}.") from None
        self.description, self._cursor = ring.segment.description, ring.cursor
        self._dtype = self.description.dtype
        self._claims = Claims(self, ring)
        self._waits = WriterWaits(ring, self)
        ring.let_readers_in()

    def totals(self) -> Totals:
        sent = self._cursor
        nbytes = sent.rows * self.description.row_bytes
        return Totals(sent.head, sent.rows, nbytes, sent.missing_rows, sent.dropped_rows)

    def claim(self, request: tuple[float | None, int]) -> WriteBlock:
        timeout, blocks = request
        if timeout is not None:
            timeout = arguments.check_timeout(timeout)
        if type(blocks) is not int or not 0 < blocks <= layout.MAX_SLOTS:
            blocks = arguments.check_count("blocks", blocks, 1, layout.MAX_SLOTS)
        if self._remainder is not None:
            raise RingError(
                f"ring {self.name!r} has {self._remainder.rows} appended rows that are not sent "
                "yet, and they come first. Call flush() before claim()."
            )
        return WriteBlock(self._lend(blocks, timeout))

    def publish(self, loan: WriteLoan) -> None:
        if loan.fate is not None:
            raise ClosedError(f"block {loan.first} was published or discarded by another thread")
        if loan.times is not None:
            loan.notes = encode_with_times(loan, loan.times, self.description)
        elif loan.drafts or loan.loss_mask is not None:
            loan.notes = encode_notes(loan.drafts, loan.loss_mask, loan.rows, self.description)
        if loan.tracker.follows_streams:
            loan.tracker.complete(loan.streams)
        self.repair = BEYOND_REPAIR
        self._claims.publish(loan)
        self.repair = None

    def discard(self, loan: WriteLoan) -> None:
        if loan.fate is None:
            self.repair = BEYOND_REPAIR
            self._claims.end_unsent(loan, Fate.DISCARDED)
            self.repair = None

    def write(self, request: tuple[Any, float | None, Any, Any, Any, Any]) -> None:
        source, timeout, missing_rows, time_ns, metadata, mask = request
        array, ring = self._check_array(source), self.description
        if len(array) > ring.shape[0]:
            raise self._wrong_shape(array)
        if timeout is not None:
            timeout = arguments.check_timeout(timeout)
        if missing_rows or type(missing_rows) is not int:
            missing_rows = arguments.check_count("missing_rows", missing_rows, 0, len(array))
        notes = None
        if missing_rows or time_ns is not None or metadata is not None or mask is not None:
            draft = Draft(missing_rows, arguments.check_time(time_ns), metadata)
            notes = encode_notes({0: draft}, check_loss_mask(mask, ring, 1), len(array), ring)
        if self._remainder is not None:
            self.flush(None)
        loan = self._lend(1, timeout)
        loan.rows, loan.notes = 0, notes
        self._copy_in(loan, array)
        self._send(loan)

    def append(self, request: tuple[Any, float | None, int | None, int]) -> None:
        """The last of the request is how many rows earlier tries have taken."""
        array, timeout = self._check_array(request[0]), arguments.check_timeout(request[1])
        time_ns, step = arguments.check_time(request[2]), ns_per_row(self.description)
        if time_ns is not None and step is not None:
            arguments.check_time(time_ns + round(len(array) * step))
        deadline, block_rows = deadline_after(timeout), self.description.shape[0]
        taken = request[3]
        while taken < len(array):
            loan = self._remainder
            if loan is None:
                left = None if timeout is None else max(0.0, deadline - monotonic())
                try:
                    loan = self._lend((len(array) - taken) // block_rows or 1, left)
                except RingError as error:
                    error.rows_taken = taken
                    error.args = (f"append took {taken:,} of {len(array):,} rows. Then {error}",)
                    raise
                loan.rows = 0
                if time_ns is not None and (step is not None or not taken):
                    loan.drafts[0] = Draft(time_ns=time_ns + round(taken * (step or 0)))
            rows = array[taken : taken + len(loan.array) - loan.rows]
            self._copy_in(loan, rows)
            taken += len(rows)
            self.repair = BEYOND_REPAIR
            self._remainder = loan
            if loan.rows == len(loan.array):
                self.flush(None)
            self.repair = None

    def flush(self, _: None) -> None:
        if (loan := self._remainder) is not None:
            if loan.drafts:
                loan.notes = encode_notes(loan.drafts, None, loan.rows, self.description)
            self._send(loan)

    def skip(self, rows: int) -> None:
        unsent = sum(loan.rows for loan in self._claims.unsent)
        room = (
            2**63
            - 1
            - self.description.offset
            - self._cursor.rows
            - self._cursor.dropped_rows
            - unsent
        )
        if rows := arguments.check_count("rows", rows, 0, room):
            self.flush(None)
            self.repair = BEYOND_REPAIR
            self._claims.skip(rows)
            self.repair = None

    def set_counters(self, request: tuple[object, object]) -> None:
        check, of_inputs = arguments.check_counters, {} if request[1] is None else request[1]
        check_row = partial(arguments.check_input_counts, self.description.counted_inputs)
        self._counters, self._input_counters = (
            check(request[0], self._counters, layout.MAX_COUNTERS, arguments.check_count),
            check(of_inputs, self._input_counters, layout.MAX_INPUT_COUNTERS, check_row),
        )
        self._cursor.show_counters(self._counters, self._input_counters)

    def wait_for_readers(self, request: tuple[int, float | None]) -> None:
        wanted = arguments.check_count("the number of readers", request[0], 0, layout.SEATS)
        self._waits.for_readers(wanted, arguments.check_timeout(request[1]))

    def nothing_has_ended(self) -> bool:
        return self._cursor.readers.are_all_alive()

    def plan_to_finish(self, timeout: float | None) -> None:
        """Have `close` end the stream cleanly, and wait no longer than this."""
        deadline = deadline_after(arguments.check_timeout(timeout))
        self._close_deadline = min(self._close_deadline, deadline)
        if self.closed_because is None:
            self._ends_cleanly, self._closing_thread = True, get_ident()

    def stop_waiting_for_readers(self) -> None:
        self._close_deadline = 0.0

    def abort(self) -> None:
        self.stop_waiting_for_readers()
        self.close()

    end_at_exit = abort

    def let_go(self) -> None:
        if hasattr(self, "_claims"):
            self._claims.end_loans()
            del self._claims  # It would keep the GPU memory.
        self._remainder = None
        self._ring.close()

    def wind_down(self) -> None:
        self.may_let_go = True  # If this is cut short before the end is marked, that aborts.
        if not self._ring.may_have_readers:
            return
        is_clean, was_meant_to_be = False, self._ends_cleanly and not self.is_damaged
        with suppress(DeviceError):
            if was_meant_to_be:
                self.flush(None)
            self._claims.cut_off(send_the_published=not self.is_damaged)
            has_finished = self._waits.for_own_work(
                lambda: self._close_deadline if was_meant_to_be else 0.0
            )
            if has_finished and self._cursor.readers.now.needs_snapshots:
                self._ring.snapshots.make_the_last()
            is_clean = has_finished and was_meant_to_be
        self._cursor.end(cleanly=is_clean)
        if is_clean:
            with suppress(DeviceError):  # Every upload is done, so the readers lack nothing.
                self._waits.for_releases(lambda: self._close_deadline, self._closing_thread)
        elif self._ends_cleanly:
            raise RingError(
                f"ring {self.name!r} was aborted instead of closed: the writer's own GPU work "
                "failed or did not finish in time. Look for a faulty kernel."
            )

    def _lend(self, most: int, timeout: float | None) -> WriteLoan:
        claims, cursor = self._claims, self._cursor
        first = claims.next_block() if claims.unsent else cursor.head
        if first + most > cursor.free_until:
            self._waits.for_room(first, timeout, claims)
        self.repair = (claims.withdraw, first)
        return claims.lend(first, most)

    def _copy_in(self, loan: WriteLoan, array: Array) -> None:
        """Add rows after those that the claim has."""
        ring = self.description
        row = loan.first % ring.slots * ring.shape[0] + loan.rows
        self._ring.exporter.copy_in(row, array, loan.streams)
        loan.rows += len(array)

    def _send(self, loan: WriteLoan) -> None:
        self.repair = BEYOND_REPAIR
        self._remainder = None
        self._claims.publish(loan)
        self.repair = None

    def _check_array(self, source: Any) -> Array:
        array, ring = as_array(source), self.description
        if self._dtype.names and not isinstance(array, np.ndarray):
            return self._check_bytes_on_gpu(array)
        if array.dtype != self._dtype:
            raise TypeError(
                f"ring {self.name!r} holds {ring.dtype}, not {array.dtype}. Convert with astype."
            )
        if len(array.shape) != len(ring.shape) or array.shape[1:] != ring.shape[1:]:
            raise self._wrong_shape(array)
        return array

    def _check_bytes_on_gpu(self, array: Array) -> Array:
        """The form that a structured block's `array` has there."""
        row, _ = row_on_gpu(self.description)
        if array.dtype != np.uint8 or array.shape[1:] != row:
            raise TypeError(
                f"ring {self.name!r} has fields, so from a GPU it takes only their bytes: rows of "
                f"uint8 {row}, not {array.dtype} {array.shape[1:]}. Or claim a block, and fill "
                f"block[{(self._dtype.names or ('',))[0]!r}] and the rest."
            )
        return array

    def _wrong_shape(self, array: Array) -> ValueError:
        return ValueError(
            f"ring {self.name!r} takes blocks of shape {self.description.shape}, or fewer rows, "
            f"not {array.shape}. Reshape the array, or give `append` any number of rows."
        )
