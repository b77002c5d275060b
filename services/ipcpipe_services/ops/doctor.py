"""`ipcpipe doctor`: whether this host can run a pipeline, and what to do if it cannot."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rich.table import Table
from rich.text import Text

from ..net.receiver import DEFAULT_SOCKET_BYTES
from ..outcome import Failure, Outcome, Summary, describe
from ..stopping import Stop
from ..terminal import in_units, printable
from . import driver, ingest_limits
from .demo import demo
from .problem import Problem

_ROOMY_SHM_BYTES = 512 << 20
_INODES_OF_A_RING = 66
_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


def doctor(device: str, stop: Stop) -> Outcome:
    """With `auto`, a host with no GPU gets warnings. With `cuda`, it fails."""
    needs_gpu = device.startswith("cuda")
    checks: dict[str, Callable[[], str]] = {}
    if device != "cpu":
        checks |= {"driver": lambda: _driver(needs_gpu), "CuPy": lambda: _cupy(needs_gpu)}
    checks |= {
        "/dev/shm": _shared_memory,
        "socket buffer": _socket_buffer,
        "MTU": ingest_limits.mtu,
        "NUMA": lambda: ingest_limits.numa(uses_gpu=device != "cpu"),
        "exchange": lambda: _exchange(device, stop),
    }
    results = [_run(name, check) for name, check in checks.items() if not stop.requested]
    table = Table.grid(padding=(0, 2))
    for each in results:
        said = Text(printable(each["finding"]))
        if each["remedy"]:
            said.append(f"\n{each['remedy']}", "bold")
        table.add_row(each["check"], Text(each["result"], _COLOURS[each["result"]]), said)
    failed = [each["check"] for each in results if each["result"] == "failed"]
    failure = Failure(f"these checks failed: {', '.join(failed)}.") if failed else None
    return Outcome({"checks": results}, failure, table)


def _run(name: str, check: Callable[[], str]) -> dict[str, str]:
    try:
        result, finding, remedy = "ok", check(), ""
    except Problem as problem:
        result = "failed" if problem.fatal else "warning"
        finding, remedy = problem.finding, problem.remedy
    return {"check": name, "result": result, "finding": finding, "remedy": remedy}


def _driver(needs_gpu: bool) -> str:
    version = driver.cuda_version()
    finding = f"runs CUDA {version // 1000}.{version % 1000 // 10}" if version else "not found"
    if version < 12000:
        remedy = "Install NVIDIA's driver, 525 or later. In a container, reserve the GPU."
        raise Problem(finding, remedy, fatal=needs_gpu)
    return finding


def _cupy(needs_gpu: bool) -> str:
    extra = driver.extra_for(driver.cuda_version(), driver.compute_capabilities())
    remedy = f"Install ipcpipe's {extra}, and no other CuPy."
    try:
        import cupy

        remedy += " Check CUDA_VISIBLE_DEVICES."
        count = cupy.cuda.runtime.getDeviceCount()
        cupy.fft.fft(cupy.ones(8)).get()  # Needs the compiler and cuFFT, as the stages do.
    except Exception as error:
        raise Problem(describe(error), remedy, fatal=needs_gpu) from None
    return f"{cupy.__version__} runs kernels; GPUs: {count}"


def _shared_memory() -> str:
    if not os.access("/dev/shm", os.W_OK):
        raise Problem("not writable", "Mount a tmpfs there, with mode 1777.", fatal=True)
    inodes = os.statvfs("/dev/shm")
    if inodes.f_files and inodes.f_favail < _INODES_OF_A_RING:
        raise Problem(
            f"{inodes.f_favail} inodes free, and a ring needs {_INODES_OF_A_RING}",
            "Run `ipcpipe clean`, remove other files there, or remount it with a larger nr_inodes.",
            fatal=True,
        )
    usage = shutil.disk_usage("/dev/shm")
    finding = f"{in_units(usage.free, 'B')} free"
    if usage.total and usage.free < _ROOMY_SHM_BYTES:
        raise Problem(
            f"{finding}, so rings will be shallow",
            "Run `ipcpipe clean`, or enlarge it (in Docker, shm_size).",
        )
    return finding


def _socket_buffer() -> str:
    wanted = DEFAULT_SOCKET_BYTES
    remedy = f"For fast UDP, run on the host: sysctl -w net.core.rmem_max={wanted}"
    try:
        limit = int(Path("/proc/sys/net/core/rmem_max").read_text())
    except OSError:
        raise Problem("the limit is not visible from here", remedy) from None
    finding = f"limited to {in_units(limit, 'B')}"
    if limit < wanted:
        raise Problem(finding, remedy)
    return finding


def _exchange(device: str, stop: Stop) -> str:
    try:
        found = _pass_blocks(device, "auto", stop)
    except Failure as failure:
        remedy = "Mend what is listed above, or look the message up in docs/troubleshooting.md."
        with suppress(Failure):
            if device != "cpu":
                gpu = "cuda" if device == "auto" else device
                _pass_blocks("cpu", gpu, stop)
                remedy = (
                    "CUDA IPC fails here, but this way round it has just worked: give the producer "
                    f"--device cpu, and each consumer --device {gpu}."
                )
        raise Problem(str(failure), remedy, fatal=True) from None
    return f"two processes passed {found.get('blocks', 0)} checked blocks on {found.get('device')}"


def _pass_blocks(device: str, reading_device: str, stop: Stop) -> Summary:
    outcome = demo(device, 8, stop, reading_device)
    if outcome.failure is not None:
        raise outcome.failure
    return outcome.summary
