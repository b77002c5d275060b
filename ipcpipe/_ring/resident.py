"""A kernel that stays on the GPU and reads a ring by itself."""

import numbers
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from .._shm.names import check_name
from . import arguments
from .endpoint import Endpoint
from .resident_core import Launch, ResidentCore

_LONGEST_SECONDS = 1e9


def resident_header() -> str:
    """The CUDA source of `ipcpipe::Reader`, to put in front of a resident kernel's own.

    kernel = cupy.RawKernel(ipcpipe.resident_header() + source, "trigger")
    """
    return files("ipcpipe").joinpath("_devices/cuda/resident.cuh").read_text()


def resident(
    name: str,
    kernel: Any,
    args: Sequence[Any] = (),
    *,
    seconds: float,
    threads: int = 256,
    shared_bytes: int = 0,
    timeout: float | None = None,
    label: str | None = None,
) -> "Resident":
    """Wait for a live ring, and launch a kernel on the current GPU as one of its lossless readers.

        kernel = cupy.RawKernel(ipcpipe.resident_header() + source, "trigger")
        with ipcpipe.resident("rx", kernel, (found,), seconds=3600) as running:
            running.wait()

    name: The ring's name. It must be filled on the host.
    kernel: A `cupy.RawKernel` whose first parameter is an `ipcpipe::Seat*`.
    args: The kernel's other arguments.
    seconds: The longest that it may run.
    threads, shared_bytes: It is launched as one block of `threads`, a multiple of 32.
    timeout: Seconds to wait for the ring. None waits for ever.
    label: Its name in messages and `status`. By default the program's.

    Raises RingTimeout if no ring appears, RingError without a GPU or if this process already runs
    one, and ValueError or TypeError for a bad argument.
    """
    name, label = check_name(name), arguments.check_label(label)
    timeout = arguments.check_timeout(timeout)
    if not isinstance(seconds, numbers.Real) or not 0 < float(seconds) <= _LONGEST_SECONDS:
        raise ValueError(f"seconds must be above 0 and at most 1e9, not {seconds!r}")
    if arguments.check_count("threads", threads, 32, 1024) % 32:
        raise ValueError(f"threads must be a multiple of 32, not {threads}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}")
    shared_bytes = arguments.check_count("shared_bytes", shared_bytes)
    launch = Launch(kernel, args, float(seconds), threads, shared_bytes, timeout, label)
    core = ResidentCore(name, launch)
    try:
        running = Resident(core)
        core.call(core.open, running)
        return running
    except BaseException:
        core.abandon()
        raise


class Resident(Endpoint):
    """A running kernel, from `resident`. It stops being a reader of the ring when it ends.

    `totals` counts what the kernel has finished with. Leaving its `with` closes it.
    """

    _core: ResidentCore

    def __init__(self, core: ResidentCore) -> None:
        self._core = core

    @property
    def running(self) -> bool:
        """False once the kernel has ended, for whatever reason."""
        return self._core.is_running()

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the kernel to end, for `timeout` seconds or with None for ever.

        Raises WriterLost if that was why it ended, and RingError if it faulted. Raises RingTimeout
        if its own `seconds` ran out, or if `timeout` did, which leaves it `running`.
        Ctrl-C stops it.

            running.wait(timeout=10)
        """
        try:
            self._core.call(self._core.wait, timeout)
        except (KeyboardInterrupt, SystemExit):
            self.stop()
            raise

    def stop(self) -> None:
        """End the kernel after its current block. It never waits, so it suits a signal handler.

        signal.signal(signal.SIGTERM, lambda *_: running.stop())
        """
        self._core.stop()

    def close(self) -> None:
        """Stop the kernel, and wait for it. Raises what `wait` would, unless `wait` has.

        Raises RingError if the kernel is still stuck in your own code after 5 s.
        """
        self._core.close()
        self._core.report(again=False)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._core.is_reported |= error_type is not None
        self.close()
