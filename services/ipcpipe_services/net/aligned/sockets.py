"""Live packets from several sockets, each on a thread of its own."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import replace
from functools import partial

from ...options import FlushOptions, Options
from ...outcome import Failure
from ...samples import LIVE, TIME_JITTER
from ...source import Output
from ...stopping import POLL_SECONDS, Stop
from ...terminal import log
from ..address import Address
from ..framings.base import Framing
from ..live import ARRIVAL_JITTER, LAST_DRAIN_SECONDS, SHOW_SECONDS, LossLog, SocketOptions
from ..packets import Packets
from .assembly import Assembly, Lane, most_open_blocks
from .intake import Intake
from .scatter import ScatterReceiver
from .source import SURVEY_BYTES, AlignedSource
from .survey import Findings, study

_LISTED_SECONDS, _UNLISTED_SECONDS = 0.05, 0.25  # For which the first packets are watched.
_STEPS_TO_FIND_INPUTS = 3
_SILENCE_SECONDS = 1.0
_BLOCK_BYTES, _MOST_BLOCK_BYTES = 4 << 20, 16 << 20  # For each socket, and in all.
_MOST_CLAIMS = 256
# Python's work is by the batch, so a thread that has caught up lets the next one gather.
_GATHER_SECONDS, _WORTHWHILE_PACKETS = 0.0005, 256
_ROOMY_SOCKET_BYTES = 16 << 20


class AlignedSockets(AlignedSource):
    def __init__(self, addresses: list[Address], framing: Framing, options: Options, stop: Stop):
        super().__init__(framing, options)
        self._options = options.take(SocketOptions)
        self._patience = options.take(FlushOptions).flush_after
        options.refuse_the_rest(str(addresses[0]))
        self._cpus = self._options.chosen_cpus()
        if self.framing.is_by_socket:
            self.framing.name_sockets(len(addresses))
        self._early: list[Packets] = []
        with ExitStack() as undo:
            self._receivers = []
            for number, address in enumerate(addresses):
                self._receivers.append(ScatterReceiver(address, self._options.buffer_bytes, number))
                undo.callback(self._receivers[-1].close)
            self.settle(self._survey(stop))
            self._closers = undo.pop_all()
        ports = [each.port for each in self._receivers]
        early, self._early = self._early, []
        self._waiting = [[each for each in early if each.socket == n] for n in range(len(ports))]
        ours = {"port": ports[0], LIVE: True} | ({"ports": ports} if len(ports) > 1 else {})
        self.info = replace(
            self.info, extras={TIME_JITTER: ARRIVAL_JITTER} | self.info.extras | ours
        )
        block_bytes = min(_BLOCK_BYTES * len(ports), _MOST_BLOCK_BYTES)
        self.block_rows = max(self.info.packet_rows, block_bytes // self.info.row_bytes)

    def close(self) -> None:
        self._closers.close()

    def claims_for(self, block_rows: int) -> int:
        grid, rows = self.findings.grid, self.findings.rows
        if not rows.are_like_cells(len(grid.inputs)):
            return 1
        return min(
            most_open_blocks(grid, len(self._receivers), block_rows // rows.count), _MOST_CLAIMS
        )

    def _survey(self, stop: Stop) -> Findings:
        """The ring cannot be made until the packets have shown their size."""
        ports = ", ".join(dict.fromkeys(str(each.port) for each in self._receivers))
        if not stop.requested:  # A pipeline's check only tries the sockets.
            log.info("waiting for the first packets, on port %s", ports)
        framing, patience = self.framing, self._options.idle_timeout
        nbytes, heard, due = 0, None, None
        watch = _UNLISTED_SECONDS if framing.inputs is None else _LISTED_SECONDS
        awaited = None
        while not stop.requested:
            batches = [
                packets.copy() for each in self._receivers if (packets := each.receive(None))
            ]
            now = time.monotonic()
            for packets in batches:
                framing.survey_batch(packets)
                self._early.append(packets)
                nbytes, heard, due = nbytes + packets.data.nbytes, now, due or now + watch
            if not batches:
                stop.sleep(0.001 if heard and now - heard < _SILENCE_SECONDS else POLL_SECONDS / 5)
            if heard is None or due is None:
                continue
            has_idled = patience is not None and now - heard >= patience
            if has_idled or framing.has_ended:
                framing.end_survey("the stream")
            elif now - heard >= _SILENCE_SECONDS:
                framing.note_silence()
            if not (has_idled or now >= due or nbytes >= SURVEY_BYTES):
                continue
            findings, due = study(framing, self.wishes, self._early), now + watch
            is_all = has_idled or nbytes >= SURVEY_BYTES or now - heard >= _SILENCE_SECONDS
            if findings and (
                framing.inputs or is_all or findings.steps_seen >= _STEPS_TO_FIND_INPUTS
            ):
                return findings
            if has_idled:
                raise Failure(f"the packets ended without {framing.awaited_when_aligned}.")
            if findings is None and awaited != (awaited := framing.awaited_when_aligned):
                log.info("waiting for %s", awaited)
            while nbytes > SURVEY_BYTES // 2:  # The stream will start later.
                nbytes -= self._early.pop(0).data.nbytes
        raise InterruptedError

    def run(self, output: Output) -> None:
        lanes, ending = [Lane(each.is_readable) for each in self._receivers], threading.Event()
        losses, show_at = LossLog(), 0.0
        with (
            self.assembling(output, lanes, self._patience) as (assembly, publisher),
            ThreadPoolExecutor(len(lanes), "socket") as threads,
        ):
            listen = partial(self._listen, assembly, ending)
            jobs = [threads.submit(copy_context().run, listen, n) for n in range(len(lanes))]
            try:
                while not all(job.done() for job in jobs):
                    publisher.take_a_turn(min(POLL_SECONDS, max(self._patience / 4, 0.001)))
                    if (now := time.monotonic()) >= show_at:
                        self._count_kernel_drops()
                        self.show(output)
                        losses.report(totals := self.tally.totals(), now)
                        losses.report_discards(totals, now)
                        show_at = now + SHOW_SECONDS
                    if (
                        output.is_finished
                        or self._is_over(assembly)
                        or any(job.done() for job in jobs)
                    ):
                        ending.set()
            except BaseException:
                assembly.is_abandoned = True
                raise
            finally:
                ending.set()
            self._count_kernel_drops()
            for job in jobs:
                job.result()

    def _is_over(self, assembly: Assembly) -> bool:
        patience, heard = self._options.idle_timeout, assembly.heard_at
        has_idled = (
            heard is not None and patience is not None and time.monotonic() - heard >= patience
        )
        return has_idled or assembly.endings.have_all_stopped or self.framing.has_ended

    def _listen(self, assembly: Assembly, ending: threading.Event, number: int) -> None:
        if self._cpus:
            os.sched_setaffinity(0, {self._cpus[number % len(self._cpus)]})
        receiver, intake, give_up = self._receivers[number], Intake(assembly, number), None
        lane, may_gather = intake.lane, receiver.buffer_bytes >= _ROOMY_SOCKET_BYTES
        is_full = False
        try:
            while early := self._waiting[number]:
                intake.take(early.pop(0))
            while not assembly.is_abandoned:
                began = time.monotonic()
                if give_up is None and ending.is_set():  # What has arrived is still sent.
                    give_up = began + LAST_DRAIN_SECONDS
                lane.is_busy, packets = True, None
                landing = intake.landing(has_backlog=is_full)
                try:
                    packets = receiver.receive(landing)
                finally:
                    is_full = packets is not None and len(packets) == receiver.asked_for
                    intake.take(packets, has_backlog=is_full)
                if give_up is not None and (not is_full or began > give_up):
                    return
                if not is_full:
                    lane.dry_at, lane.is_busy = began, False
                    if may_gather and packets is not None and len(packets) < _WORTHWHILE_PACKETS:
                        time.sleep(_GATHER_SECONDS)
                    receiver.wait(min(POLL_SECONDS, max(self._patience / 2, 0.001)))
        finally:
            lane.is_stuck = True

    def _count_kernel_drops(self) -> None:
        self.tally.of_no_input.kernel_drops = sum(each.kernel_drops() for each in self._receivers)
