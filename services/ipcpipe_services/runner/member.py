"""A node as one of a pipeline: it knows its neighbours, and picks up where it died."""

from typing import Any

import ipcpipe

from ..net.bridge.requests import ServeRequest, seat_of_host
from ..node import TOTALS, Node
from ..outcome import Failure, Summary
from ..sources import is_live
from ..stages.plans import StageRequest
from ..terminal import as_plain
from .ledger import CAUSE, NOTES, OUTPUT_KIND, SUMMARY, Ledger, State
from .pipeline import NodeSpec, Pipeline, Unit


class NeighbourFailed(Failure):
    pass


class Member(Node):
    is_in_a_pipeline = True

    def __init__(self, pipeline: Pipeline, unit: Unit, ledger: Ledger) -> None:
        self._pipeline, self._unit, self._ledger = pipeline, unit, ledger
        self._readers = [unit.node] if unit.is_worker else pipeline.readers_of(unit.name)
        learn_from_the_dead_ring(ledger, unit)
        self.progress = ledger.progress(unit)
        self.output_kind = ledger.read(unit, OUTPUT_KIND) or {}
        self.notes = ledger.read(unit, NOTES) or {}
        self.is_restarted = ledger.state(unit) >= State.RUNNING
        self.may_be_a_sink = not self._readers

    def seat_at(self, ring: str) -> dict[str, Any]:
        node = self._unit.node
        assert isinstance(node.request, StageRequest)
        group, grace = _group_at(node, ring), node.request.seat.grace
        if self._unit.is_worker:
            group = node.group_of_workers
        label = self._unit.name if self._unit.is_worker else node.request.seat.label
        return {
            "label": label,
            "group": group,
            "grace": grace if group else 0,
            "reconnect": "on_crash",
        }

    def end_offset_of(self, ring: str) -> int | None:
        unit = self._pipeline.units[ring]
        if self._ledger.state(unit) not in (State.ENDED, State.FINISHED):
            return None
        return self._ledger.progress(unit).published_offset

    def writer_has_left(self, ring: str) -> bool:
        return self._state_of(ring) >= State.FINISHED

    def check_writer(self, ring: str) -> None:
        if self._state_of(ring) is State.FAILED:
            raise NeighbourFailed(f"it ends, because node {ring!r} has failed")

    def stream_goes_on(self, ring: str) -> bool:
        source = self._pipeline.source_of(self._pipeline.nodes[ring])
        return bool(self._notes_of(source).get("left_early"))

    def run_is_stopping(self) -> bool:
        return self._ledger.is_stopping

    def failure_of_the_run(self) -> str | None:
        cause: str | None = self._ledger.read(None, CAUSE)
        return cause

    def readers_are_seated(self) -> bool:
        ring = ipcpipe.status(self._unit.name)
        awaited = [node for node in self._readers if self._state_of(node.name) < State.ENDED]
        if self._unit.is_worker:
            return bool(ring.readers) or not awaited
        groups, labels = {each.name for each in ring.groups}, {each.label for each in ring.readers}
        for node in awaited:
            if isinstance(node.request, ServeRequest):
                hosts = node.request.hosts.keys() - self._notes_of(node).get("absent", ())
                seated = groups | {label.partition(" (")[0] for label in labels}
                if not seated.issuperset(map(seat_of_host, hosts)):
                    return False
                continue
            assert isinstance(node.request, StageRequest)
            group = _group_at(node, ring.name)
            if not (group in groups if group else node.request.seat.label in labels):
                return False
            if node.workers and node.group_of_workers not in groups:
                return False
        return True

    def check_readers(self) -> None:
        for node in self._readers:
            for name in (node.name, *(each.name for each in self._pipeline.workers_of(node))):
                if self._state_of(name) is State.FAILED:
                    raise NeighbourFailed(f"it ends, because node {name!r} has failed")

    def show_running(self) -> None:
        self._ledger.set_state(self._unit, State.RUNNING)

    def save(self) -> None:
        self._ledger.save_progress(self._unit, self.progress)

    def save_output_kind(self, kind: dict[str, Any]) -> None:
        super().save_output_kind(kind)
        self._ledger.write(self._unit, OUTPUT_KIND, kind)

    def save_notes(self, **notes: Any) -> None:
        super().save_notes(**notes)
        self._ledger.write(self._unit, NOTES, self.notes)

    def of_this_start(self, totals: Summary) -> Summary:
        return {key: value for key, value in totals.items() if key not in TOTALS}

    def save_summary(self, summary: Summary) -> None:
        self._ledger.write(self._unit, SUMMARY, as_plain(summary))

    def show_ended(self, summary: Summary) -> None:
        self.save()
        self.save_summary(summary)
        self._ledger.set_state(self._unit, State.ENDED)

    def _notes_of(self, node: NodeSpec) -> dict[str, Any]:
        return self._ledger.read(self._pipeline.units[node.name], NOTES) or {}

    def _state_of(self, name: str) -> State:
        return self._ledger.state(self._pipeline.units[name])


def learn_from_the_dead_ring(ledger: Ledger, unit: Unit) -> None:
    """It knows of a block that was published a moment before the ledger was to be told."""
    if (progress := ledger.progress(unit)).has_ring:
        ring = ipcpipe.status(unit.name)
        end = ring.offset + ring.rows + ring.dropped_rows
        if not unit.node.inputs and ring.state == "dead":
            progress.add_ring(ring.offset, ring)
        progress.published_offset = max(progress.published_offset, end)
        progress.has_ring = False
        ledger.save_progress(unit, progress)


def cannot_resume(ledger: Ledger, unit: Unit) -> bool:
    """Whether it is a source that has died on the way, and would only start from the beginning."""
    has_died = State.RUNNING <= ledger.state(unit) < State.FINISHED
    return has_died and not unit.node.inputs and not is_live(unit.node.what)


def why_it_cannot_resume(unit: Unit) -> str:
    return f"source {unit.node.what} cannot go on from where it was. Start the run again."


def _group_at(node: NodeSpec, ring: str) -> str | None:
    """Even by itself, a lossless node is a group, since that keeps its place."""
    assert isinstance(node.request, StageRequest)
    seat = node.request.seat
    if ring != seat.ring:
        return f"{node.name}.triggers"
    return None if seat.lossy or seat.latest else node.name
