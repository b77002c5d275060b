"""One of the supervisor's processes, through all its starts."""

import os
import signal
import subprocess
import sys
import time
from collections import deque

from ..terminal import say, speaker
from .ledger import ERROR, Ledger, State
from .member import cannot_resume, learn_from_the_dead_ring, why_it_cannot_resume
from .pipeline import Pipeline

MOST_FAILURES = 8
# Three drop the first block. If the second brings an error too, the fault is the stage's.
_MOST_ERRORS_WITH_NO_BLOCK = 4
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_STEADY_SECONDS = 30.0  # One that has lasted this long was not failing, even if it had no block.
_ERROR_SPAN_SECONDS = 60.0
_LONGEST_LINE = 1 << 16


class Child:
    def __init__(self, pipeline: Pipeline, name: str, ledger: Ledger, arguments: list[str]) -> None:
        self.name, self.units, self._ledger = name, pipeline.processes[name], ledger
        self.process: subprocess.Popen[bytes] | None = None
        self.restarts = 0
        self._arguments, self._uses = arguments, {unit.node.what for unit in self.units}
        self._due: float | None = 0.0  # When to start it.
        self._started, self._blocks_at_start = 0.0, 0
        self._failures_in_a_row = 0
        self._errors: deque[float] = deque(maxlen=MOST_FAILURES)  # When it ended with one.
        self._unsaid = b""
        self.log, self._log_entrance = os.pipe()  # All its starts write to it.
        os.set_blocking(self.log, False)

    @property
    def is_over(self) -> bool:
        return self.process is None and self._due is None

    def look_after(self) -> None:
        if self.process is not None and (status := self.process.poll()) is not None:
            self.process = None
            self.pass_on_its_log(is_last=True)
            if any(self._ledger.state(unit) < State.FINISHED for unit in self.units):
                self._plan_a_restart(status)
        if self._due is not None and time.monotonic() >= self._due:
            self._start()

    def pass_on_its_log(self, *, is_last: bool = False) -> None:
        try:
            self._unsaid += os.read(self.log, 1 << 20)
        except BlockingIOError:
            if not is_last:
                return
        *lines, self._unsaid = self._unsaid.split(b"\n")
        if self._unsaid and (is_last or len(self._unsaid) > _LONGEST_LINE):
            lines.append(self._unsaid)
            self._unsaid = b""
        for line in lines:
            text = line.decode(errors="backslashreplace")
            if text.startswith("ipcpipe: ["):
                say(text.removeprefix("ipcpipe: "))
            else:
                self._say(text.removeprefix("ipcpipe: "))

    def pass_on_a_trigger(self) -> None:
        if self.process is not None and "dump" in self._uses:
            self.process.send_signal(signal.SIGUSR1)

    def kill(self) -> None:
        self._due = None
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None
            self.pass_on_its_log(is_last=True)

    def _start(self) -> None:
        self._due, self._started, self._blocks_at_start = None, time.monotonic(), self._blocks()
        own = ["--process", self.name, "--ledger", f"/proc/self/fd/{self._ledger.fd}"]
        for unit in self.units:
            if self._ledger.state(unit) is not State.FAILED:
                self._ledger.write(unit, ERROR, None)
        # Until it listens, a trigger would kill it. It inherits the mask, and a dump lifts that.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1] * ("dump" in self._uses))
        self.process = subprocess.Popen(
            command_to_run(*own, f"--supervisor={os.getpid()}", *self._arguments),
            stdin=None if "-" in self._uses else subprocess.DEVNULL,
            stdout=None if "cat" in self._uses else self._log_entrance,
            stderr=self._log_entrance,
            env=environment(),
            pass_fds=[self._ledger.fd],
            start_new_session=True,  # Ctrl-C is for us, and we pass it to the sources alone.
        )
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _plan_a_restart(self, status: int) -> None:
        now = time.monotonic()
        errors = [error for unit in self.units if (error := self._ledger.read(unit, ERROR))]
        how = (
            f"was killed by {_signal_name(-status)}"
            if status < 0
            else f"exited with status {status}"
        )
        if self._blocks() > self._blocks_at_start or now - self._started > _STEADY_SECONDS:
            self._failures_in_a_row = 0
        self._failures_in_a_row += 1
        if status > 0:
            self._errors.append(now)
        is_often = (
            len(self._errors) == MOST_FAILURES and now - self._errors[0] < _ERROR_SPAN_SECONDS
        )
        failing = [unit for unit in self.units if self._ledger.read(unit, ERROR)]
        has_never_worked = len(self._errors) >= _MOST_ERRORS_WITH_NO_BLOCK and any(
            unit.node.inputs and not self._ledger.progress(unit).blocks for unit in failing
        )
        if is_often or has_never_worked or self._failures_in_a_row >= MOST_FAILURES:
            last = errors[0] if errors else f"it {how}"
            last = f"it has ended {self.restarts + 1} times. The last time, {last}"
            for unit in sorted(self.units, key=lambda each: not self._ledger.read(each, ERROR)):
                if self._ledger.state(unit) < State.FINISHED:
                    self._ledger.fail(unit, last)
            return
        for unit in self.units:
            if cannot_resume(self._ledger, unit):
                learn_from_the_dead_ring(self._ledger, unit)
                self._ledger.fail(unit, f"it {how}, and {why_it_cannot_resume(unit)}")
        if all(self._ledger.state(unit) >= State.FINISHED for unit in self.units):
            return
        pause = min(_FIRST_PAUSE * 2 ** (self._failures_in_a_row - 1), _LONGEST_PAUSE)
        self._due, self.restarts = now + pause, self.restarts + 1
        self._say(f"{how}, and starts again in {pause:g} s")

    def _blocks(self) -> int:
        return sum(self._ledger.progress(unit).blocks for unit in self.units)

    def _say(self, message: str) -> None:
        token = speaker.set(", ".join(unit.name for unit in self.units))
        say(message)
        speaker.reset(token)


def command_to_run(*arguments: str) -> list[str]:
    """-P, so that a user's signal.py in this folder does not take the place of Python's."""
    return [sys.executable, "-P", "-m", "ipcpipe", "run", *arguments]


def environment() -> dict[str, str]:
    """Our own settings have been obeyed, and a user's `print` should not wait for a full buffer."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith("IPCPIPE_RUN_")}
    return kept | {"PYTHONUNBUFFERED": "1"}


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
