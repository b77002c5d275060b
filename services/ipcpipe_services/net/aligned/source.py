"""What sockets and files share as sources of aligned inputs."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from ...options import Options, SampleOptions
from ...outcome import Failure, Summary
from ...source import IncompleteInput, Output, Source
from ...stopping import Stop
from ...terminal import log
from ..framings.base import Framing
from ..packets import Packets
from .assembly import Assembly, Lane
from .delivery import Delivery
from .intake import Intake
from .publisher import Publisher
from .survey import Findings, Wishes, announce, describe, study
from .tally import Tally

SURVEY_BYTES = 64 << 20


@dataclass(frozen=True)
class LayoutOptions:
    layout: str = "samples"

    @property
    def keeps_packets(self) -> bool:
        return self.layout == "packets"


@dataclass(frozen=True)
class _OrderOptions:
    reorder_window: int | None = None


class AlignedSource(Source):
    usual_window = (64, 64 << 20)

    def __init__(self, framing: Framing, options: Options) -> None:
        keeps_packets = options.take(LayoutOptions).keeps_packets
        self.framing = framing.for_alignment(keeps_packets)
        stated, window = options.take(SampleOptions), options.take(_OrderOptions).reorder_window
        self.wishes = Wishes(stated, keeps_packets, window, self.usual_window)
        describe(self.framing, self.wishes)  # Bad usage is refused before any waiting.

    def settle(self, findings: Findings) -> None:
        self.findings, self.info = findings, findings.info
        self.tally = Tally(findings.info.inputs)
        announce(self.framing, findings)

    def summary(self) -> Summary:
        return self.tally.summary()

    @contextmanager
    def assembling(
        self, output: Output, lanes: list[Lane], patience: float
    ) -> Iterator[tuple[Assembly, Publisher]]:
        """Leaving sends what is left. A file has endless patience, and waits for the ring too."""
        grid, rows = self.findings.grid, self.findings.rows
        if output.rows < rows.count:
            nbytes = rows.count * self.info.row_bytes
            raise Failure(f"one step does not fit a block. Give --block-bytes {nbytes} or more.")
        delivery = Delivery(
            output, self.info, grid, rows, self.tally, may_wait=patience == math.inf
        )
        start, steps = self.findings.first_counter, delivery.steps_per_block
        assembly = Assembly(self.framing, grid, self.tally, lanes, start, steps, patience)
        publisher, cut_short = Publisher(assembly, delivery), None
        publisher.work()
        try:
            yield assembly, publisher
        except IncompleteInput as error:
            cut_short = error
        Intake(assembly, 0, publisher.work).finish()
        publisher.finish()
        unfinished = self.framing.take_unfinished(are_all_over=True)
        self.tally.of_no_input.packets += unfinished
        self.tally.of_no_input.bad_packets += unfinished
        self.show(output)
        self.tally.log_changes(is_last=True)
        if cut_short is not None and not output.is_finished:
            raise cut_short

    def show(self, output: Output) -> None:
        output.show(self.tally.totals(), self.tally.by_input())
        self.tally.log_changes()


class AlignedReplay(AlignedSource):
    """Packets from a file. It is read twice: its start to learn the stream, and then all of it."""

    default_readers = 1

    def __init__(self, framing: Framing, options: Options, name: str) -> None:
        super().__init__(framing, options)
        options.refuse_the_rest(name)
        self._name = name

    def survey(self, batches: Callable[[], Iterator[Packets]], stop: Stop) -> None:
        self._batches, first, nbytes = batches, [], 0
        for packets in batches():
            if stop.requested:
                raise InterruptedError
            self.framing.survey_batch(packets)
            if nbytes < SURVEY_BYTES:
                first.append(packets.copy())
                nbytes += packets.data.nbytes
            elif describe(self.framing, self.wishes) is not None:
                break
        self.framing.end_survey(self._name)
        if (findings := study(self.framing, self.wishes, first)) is None:
            raise Failure(f"{self._name} lacks {self.framing.awaited_when_aligned}.")
        self.settle(findings)

    def run(self, output: Output) -> None:
        lane = Lane(is_busy=False)
        with (
            self.assembling(output, [lane], math.inf) as (assembly, publisher),
            suppress(InterruptedError),
        ):
            intake = Intake(assembly, 0, publisher.work)
            for packets in self._batches():
                if output.is_finished:
                    break
                intake.take(packets)
                publisher.work()
                self.show(output)
        totals = self.tally.totals()
        if totals["late_packets"] or totals["bad_packets"]:
            log.warning(
                "%s: %d packets are damaged or have stray times, and %d come too late. Their rows "
                "are marked as missing. A larger --reorder-window takes later ones",
                *(self._name, totals["bad_packets"], totals["late_packets"]),
            )
