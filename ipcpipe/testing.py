"""For your own integration tests. Put `pytest_plugins = ["ipcpipe.testing"]` in conftest.py."""

import json
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

import pytest

import ipcpipe

__all__ = ["Producer", "ring_name", "run_stage"]

_STOP_SECONDS = 10


@pytest.fixture
def ring_name() -> Iterator[str]:
    """A name that no other test has. What a killed writer leaves under it is removed."""
    name = f"test-{secrets.token_hex(8)}"
    yield name
    ipcpipe.clean(name)


def run_stage(
    stage: Any,
    array: Any,
    *,
    block_rows: int | None = None,
    device: str = "cpu",
    metadata: dict[str, Any] | None = None,
    time_ns: int | None = None,
    **settings: Any,
) -> Any:
    """Send `array` through a stage, on real rings, and return all its output as one NumPy array.

        assert run_stage(power, samples, gain=2).tolist() == [2, 8]

    stage: A function, a subclass of `ipcpipe.Stage`, or an instance of one.
    block_rows: Cut the array into blocks of this length. By default it is one block.
    device, metadata: For the input ring, as in `create`.
    time_ns: The time of the first row.
    settings: For the stage. `lookahead`, `batch` and `decimation` are the options of those names,
        unless the stage has such a setting.

    For a sink it returns the summary. What the stage raises is raised here.
    """
    from ipcpipe_services.stages.trial import try_stage

    return try_stage(stage, array, block_rows, device, metadata, time_ns, settings)


class Producer:
    """`ipcpipe produce NAME *options` in another process. Leaving `with` stops it.

    Making one waits until its ring is live or it has finished, and raises RingError, with the
    producer's own message, if it fails. It raises RingTimeout if that takes `timeout` seconds.

        with Producer(ring_name, "--source", "tone", "--blocks", 10, "--readers", 1):
            with ipcpipe.attach(ring_name) as reader:
                my_stage(reader)
    """

    def __init__(self, name: str, *options: object, timeout: float = 60) -> None:
        self._name = name
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._summary: dict[str, Any] | None = None
        command = ["produce", name, "--drain-timeout=0", *map(str, options), "--json"]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "ipcpipe", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        try:
            self._await_ring(timeout)
        except BaseException:
            self.__exit__()
            raise

    @property
    def pid(self) -> int:
        """The process's id."""
        return self._process.pid

    def wait(self, timeout: float | None = 60) -> dict[str, Any]:
        """Wait for it to finish, and return its summary, as `--json` prints it.

        Raises RingTimeout after `timeout` seconds, and RingError if the producer failed.
        """
        if self._summary is None:
            try:
                printed, _ = self._process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                raise ipcpipe.RingTimeout(
                    f"the producer of ring {self._name!r} is still running after {timeout:g} s. "
                    "Read the ring to its end, or call stop()."
                ) from None
            if status := self._process.returncode:
                self._log.seek(0)
                raise ipcpipe.RingError(
                    f"the producer of ring {self._name!r} ended with status {status}: "
                    f"{self._log.read().strip()}"
                )
            self._summary = json.loads(printed)
        return self._summary

    def stop(self) -> dict[str, Any]:
        """End the stream cleanly, and return the summary."""
        self._process.terminate()
        return self.wait(_STOP_SECONDS)

    def kill(self) -> None:
        """As `kill -9`: readers get WriterLost."""
        self._process.kill()
        self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._log, self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS)
            self.kill()
        ipcpipe.clean(self._name)

    def _await_ring(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while (found := ipcpipe.status(self._name)).state != "live" or found.pid != self.pid:
            if self._process.poll() is not None:
                self.wait()
                return
            if time.monotonic() > deadline:
                raise ipcpipe.RingTimeout(
                    f"the producer of ring {self._name!r} made no ring in {timeout:g} s. "
                    "Check its source."
                )
            time.sleep(0.01)
