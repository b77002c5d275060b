"""Running `ipcpipe` commands as child processes, and collecting their summaries."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Self

from ..outcome import Failure, Summary
from ..stopping import POLL_SECONDS

_GRACE_SECONDS = 10


class Child:
    def __init__(self, *arguments: object) -> None:
        self._command = str(arguments[0])
        self._result: tuple[str, str] | None = None
        self._stopping = False
        self._process = subprocess.Popen(
            [sys.executable, "-m", "ipcpipe", *map(str, arguments), "--json"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # Settings meant for the user's own services must not steer ours.
            env={
                name: value
                for name, value in os.environ.items()
                if not name.startswith(("IPCPIPE_PRODUCE_", "IPCPIPE_CONSUME_"))
            },
            start_new_session=True,  # Or Ctrl-C and our `stop` would count as two signals.
        )

    def has_ended(self, wait: float = POLL_SECONDS) -> bool:
        """Raises Failure, with the child's own message, if it has failed."""
        if self._result is None:
            try:
                self._result = self._process.communicate(timeout=wait)
            except subprocess.TimeoutExpired:
                return False
        status = self._process.returncode
        if self._stopping and status == -signal.SIGTERM:  # It had not begun to listen.
            self._result = ("{}", "")
        elif status:
            last_words = (self._result[1].splitlines() or [f"exit status {status}"])[-1]
            raise Failure(f"{self._command} failed: {last_words.removeprefix('ipcpipe: ')}")
        return True

    def summary(self) -> Summary:
        while not self.has_ended():
            pass
        return dict(json.loads(self._output(0)[-1]))

    def notices(self) -> list[str]:
        return [line.removeprefix("ipcpipe: ") for line in self._output(1)]

    def stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._process.terminate()

    def _output(self, index: int) -> list[str]:
        return [] if self._result is None else self._result[index].splitlines()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        with suppress(Failure):
            if not self.has_ended(_GRACE_SECONDS):
                self._process.kill()
                self._process.communicate()
