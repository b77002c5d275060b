"""One process of a pipeline, under the supervisor or in a container of its own."""

import contextvars
import ctypes
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any

import ipcpipe

from ..data_output import reserve_for_data
from ..engine.loop import StageRun
from ..engine.plan import BuiltIn
from ..engine.turns import run_alone, run_together
from ..engine.workers import Pool, work
from ..net.bridge.requests import ServeRequest
from ..outcome import BadUsage, Failure, Final, Outcome, describe
from ..sources.producer import SourceRequest, run_source
from ..stages.plans import make_plan
from ..stopping import POLL_SECONDS, Stop
from ..terminal import say, speaker
from ..user_code import told_before
from .file import in_file_terms
from .ledger import CAUSE, EARLIER_ERROR, ERROR, Ledger, State
from .member import Member, NeighbourFailed, cannot_resume, why_it_cannot_resume
from .pipeline import Pipeline, Unit

_PR_SET_PDEATHSIG = 1
# A service manager may signal every process at once. Then the sources end, and the rest drain.
_SOURCES_HEAR_WITHIN_SECONDS = 1.0


def die_with(supervisor: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != supervisor:  # It died before we asked.
        os._exit(1)


class Unfinished(Failure):
    """Its node has said why, so only the exit status is left."""

    is_told = True


class Process:
    def __init__(self, pipeline: Pipeline, name: str, ledger: Ledger, signalled: Stop) -> None:
        self._pipeline, self._ledger, self._signalled = pipeline, ledger, signalled
        self._name, self._units = name, pipeline.processes[name]
        self._stops = {unit.name: Stop() for unit in self._units}
        self._own_threads: list[Callable[[], None]] = []
        self._turns: list[Callable[[], Coroutine[Any, Any, None]]] = []

    def run(self) -> Outcome:
        os.chdir(self._pipeline.path.parent)
        if not all(map(self._ledger.try_to_own, self._units)):
            raise Failure(f"process {self._name!r} is already running. Stop that one first.")
        for unit in self._units:
            speaker.set(unit.name)
            self._prepare(unit)
        speaker.set(None)
        # Once the run has failed, a ring's advice to start a reader or await a writer is wrong.
        logging.getLogger("ipcpipe").addFilter(lambda _: self._ledger.read(None, CAUSE) is None)
        threading.Thread(target=self._pass_on_stops, name="stops", daemon=True).start()
        jobs = self._own_threads
        if len(self._turns) > 1:
            jobs.append(lambda: run_together([turn() for turn in self._turns]))
        elif self._turns:
            jobs.append(lambda: run_alone(self._turns[0]()))
        threads = [threading.Thread(target=job, daemon=True) for job in jobs[:-1]]
        for thread in threads:
            thread.start()
        for job in jobs[-1:]:
            contextvars.copy_context().run(job)
        for thread in threads:
            thread.join()
        states = {self._ledger.state(unit) for unit in self._units}
        return Outcome(failure=None if states == {State.FINISHED} else Unfinished())

    def _prepare(self, unit: Unit) -> None:
        ledger, request = self._ledger, unit.node.request
        if (state := ledger.state(unit)) >= State.FINISHED:
            if state is State.FAILED:
                say(f"this run is over, because {ledger.read(None, CAUSE)}")
            return
        told_before.add(ledger.read(unit, EARLIER_ERROR) or "")
        node, stop = Member(self._pipeline, unit, ledger), self._stops[unit.name]
        if state is State.NEW:
            ledger.set_state(unit, State.STARTING)
        conclude = partial(self._conclude, unit, node)
        if cannot_resume(ledger, unit):
            return conclude(Outcome(failure=Final(f"it died, and {why_it_cannot_resume(unit)}")))
        if state is State.ENDED:
            return conclude(Outcome())
        if isinstance(request, SourceRequest):
            return self._give_a_thread(partial(run_source, request, node, stop), conclude)
        if isinstance(request, ServeRequest):
            from ..net.bridge.server import serve

            return self._give_a_thread(partial(serve, request, node, stop), conclude)
        try:
            if request.stage == "cat":
                reserve_for_data(reader_has_gone := Stop())
                reader_has_gone.on_request(ledger.stop_the_sources)
            plan = make_plan(request, is_restarted=node.is_restarted)
        except Exception as error:
            return conclude(Outcome(failure=error))
        pool = None
        if unit.node.workers:  # A batch would be whatever had come, which a second try may not get.
            plan = replace(plan, seat=replace(plan.seat, batch=1))
            rings = [each.name for each in self._pipeline.workers_of(unit.node)]
            pool = Pool(unit.node.group_of_workers, rings, stop, is_restarted=node.is_restarted)
        if unit.is_worker:
            plan = replace(plan, to=unit.name)
            return self._give_a_thread(partial(work, plan, node, stop), conclude)
        stage_run = StageRun(plan, node, stop, pool)
        if pool is not None or (isinstance(plan.stage, BuiltIn) and plan.stage.device == "cpu"):
            return self._give_a_thread(lambda: run_alone(stage_run.run()), conclude)

        async def take_turns() -> None:
            speaker.set(unit.name)
            try:
                outcome = await stage_run.run()
            except Exception as error:
                outcome = Outcome(failure=error)
            conclude(outcome)

        self._turns.append(take_turns)

    def _give_a_thread(
        self, run: Callable[[], Outcome], conclude: Callable[[Outcome], None]
    ) -> None:
        """For what waits on sockets, disks or other processes."""

        def job() -> None:
            try:
                outcome = run()
            except Exception as error:
                outcome = Outcome(failure=error)
            conclude(outcome)

        self._own_threads.append(partial(contextvars.copy_context().run, job))

    def _conclude(self, unit: Unit, node: Member, outcome: Outcome) -> None:
        ledger, failure = self._ledger, outcome.failure
        has_ended = ledger.state(unit) is State.ENDED
        if outcome.summary:
            node.save_summary(outcome.summary)
        if failure is None and has_ended and not (unit.is_worker or node.progress.blocks):
            units = [unit, *self._pipeline.workers_of(unit.node)]
            errors = [error for each in units if (error := ledger.read(each, EARLIER_ERROR))]
            if errors and node.progress.dropped_rows:
                failure = Final(f"it finished no block. The last time, {errors[0]}")
        if failure is None:
            if has_ended:
                ipcpipe.clean(unit.name)  # An earlier start's, if this one made none.
                ledger.set_state(unit, State.FINISHED)
            return
        message = describe(failure)
        if failure.__cause__ is None:  # Or else it quotes the user's own words.
            message = in_file_terms(message)
        say(message)
        is_final = isinstance(failure, BadUsage | Final | NeighbourFailed)
        if is_final or has_ended or cannot_resume(ledger, unit):
            ipcpipe.clean(unit.name)
            ledger.fail(unit, message)
            return
        ledger.write(unit, ERROR, message)
        ledger.write(unit, EARLIER_ERROR, message)
        if len(self._units) > 1:  # Its CUDA context may be spoilt, so all start again together.
            sys.stdout.flush()
            os._exit(1)

    def _pass_on_stops(self) -> None:
        while not (self._signalled.requested or self._ledger.is_stopping):
            self._signalled.sleep(POLL_SECONDS)
        for unit in self._units:
            if not unit.node.inputs:
                self._stops[unit.name].request()
        while not self._signalled.requested:
            self._signalled.sleep(3600)
        time.sleep(_SOURCES_HEAR_WITHIN_SECONDS)
        for unit in self._units:
            source = self._pipeline.units[self._pipeline.source_of(unit.node).name]
            if not self._ledger.is_stopping and self._ledger.state(source) < State.ENDED:
                self._stops[unit.name].request()
