"""One suite for every back end: the CPU, and the simulated GPU or, with --gpu, the real one."""

import gc
import logging
import os
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

import ipcpipe
from ipcpipe._ring.hosted_ring import free_retired_memory
from tests.support import awaited, faults, gpu
from tests.support.bridges import Bridges
from tests.support.commands import ROOT, Command
from tests.support.peer import Peer
from tests.support.rings import files_of, small_ring


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="test on a real GPU, and fail without one")


def pytest_configure(config):
    paths = [str(ROOT), str(ROOT / "services")]
    if config.option.gpu:
        try:
            gpu.cupy().cuda.runtime.getDeviceCount()
        except (ImportError, RuntimeError) as error:
            raise pytest.UsageError(f"--gpu found no GPU: {error}") from None
        assert not gpu.is_simulated()
    else:
        paths.insert(0, str(ROOT / "tests" / "support" / "simulated_gpu"))
        sys.path.insert(0, paths[0])
    os.environ["PYTHONPATH"] = os.pathsep.join([*paths, os.environ.get("PYTHONPATH", paths[0])])


def pytest_generate_tests(metafunc):
    if "front" in metafunc.fixturenames:
        fronts = ["blocking"] + ["aio"] * (not metafunc.definition.get_closest_marker("blocking"))
        metafunc.parametrize("front", fronts, indirect=True)
    real = metafunc.config.option.gpu
    gpu_name = "cuda" if real else "simulated"
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", ["cpu", "cuda"], ids=["cpu", gpu_name])
    if "real_device" in metafunc.fixturenames:  # For what needs kernels of its own.
        cuda = pytest.param("cuda", marks=pytest.mark.real_gpu)
        metafunc.parametrize("real_device", ["cpu", cuda])


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        needs_real = item.get_closest_marker("real_gpu") is not None
        if not config.option.gpu:
            return not needs_real
        chosen = getattr(getattr(item, "callspec", None), "params", {})
        return needs_real or "cuda" in item.fixturenames or chosen.get("device") == "cuda"

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A logged file name may not be UTF-8, and xdist's worker dies trying to send such text."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report


@pytest.fixture(autouse=True)
def _no_stray_frees(request):
    """Freeing GPU memory waits for the device, so the last test's must go before any gate."""
    if request.config.option.gpu:
        gc.collect()


@pytest.fixture(autouse=True)
def _every_race_is_run():
    yield
    assert not faults.disarm(), "a fault point was never reached"


@pytest.fixture
def front(request, monkeypatch):
    """Runs a test a second time, with this process's rings opened through `ipcpipe.aio`."""
    if request.param == "aio":
        monkeypatch.setattr(ipcpipe, "attach", awaited.attach)
        monkeypatch.setattr(ipcpipe, "create", awaited.create)


@pytest.fixture
def cuda():
    """For tests that mean nothing on the CPU."""
    gpu.warm_up()
    return "cuda"


@pytest.fixture
def name():
    """A ring's name. The test fails if it leaves a file, a mapping or a descriptor of it."""
    name = f"test-{secrets.token_hex(6)}"
    yield name
    left = files_of(name)
    for file in left:
        os.unlink(f"/dev/shm/{file}")
    assert not left
    if _traces_of(name):
        gc.collect()
        free_retired_memory()
    assert not _traces_of(name)


def _traces_of(name):
    paths = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    paths += Path("/proc/self/maps").read_text().splitlines()
    return [path for path in paths if f"ipcpipe.{name}" in path]


@pytest.fixture
def cleanup(name):
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_writer(name, cleanup):
    def make(device, **options):
        writer = small_ring(name, device, **options)
        cleanup.callback(writer.abort)
        return writer

    return make


@pytest.fixture
def make_reader(name, cleanup):
    return lambda **options: cleanup.enter_context(ipcpipe.attach(name, timeout=30, **options))


@pytest.fixture
def make_peer(name, cleanup):
    def make(env=None, **variables):
        peer = Peer(env, name=name, **variables)
        cleanup.callback(peer.dispose)
        return peer

    return make


@pytest.fixture
def command(cleanup):
    def start(*arguments, **options):
        started = Command(*arguments, **options)
        cleanup.callback(started.dispose)
        return started

    return start


@pytest.fixture
def bridges(name, cleanup):
    return Bridges(name, cleanup)


@pytest.fixture
def sweep(name, cleanup):
    """For tests that kill a writer: a last clean run must remove all that it left."""
    cleanup.callback(lambda: small_ring(name, "cpu").close())


@pytest.fixture
def logged(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ipcpipe"), "propagate", True)
    caplog.set_level(logging.INFO, "ipcpipe")
    return caplog


@pytest.fixture
def in_thread():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)
