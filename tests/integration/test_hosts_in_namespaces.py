"""Several hosts, each with its own network and /dev/shm, and real links between them."""

import shutil
import signal
import time
from contextlib import ExitStack

import numpy as np
import pytest

from tests.support.commands import PATIENCE, Command
from tests.support.hosts import Network, why_there_can_be_no_hosts
from tests.support.pipelines import lines_of
from tests.support.pods import (
    LIVE_ON_TWO_HOSTS,
    PULSE_SEARCH,
    export,
    pulses_found_by_one_host,
    recordings_in,
    schedule,
)

pytestmark = [pytest.mark.long, pytest.mark.timeout(300)]
needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs the program bwrap")

ROWS, BLOCKS = 16384, 400
# Each row holds its own offset. It stops half-way until the file `go_on` exists.
CODE = f"""
import json, os, time
import numpy as np
import ipcpipe

def counting():
    for block in range({BLOCKS}):
        while block == {BLOCKS // 2} and not os.path.exists("go_on"):
            time.sleep(0.01)
        yield np.arange(block * {ROWS}, (block + 1) * {ROWS})

class Check(ipcpipe.Stage):
    def process(self, block, out):
        is_right = (block.array == np.arange(block.offset, block.offset + {ROWS})).all()
        with open("seen", "a") as file:
            print(json.dumps([block.offset, bool(is_right)]), file=file)
"""
EVERY_BLOCK = [[offset, True] for offset in range(0, BLOCKS * ROWS, ROWS)]


@pytest.fixture
def network(tmp_path):
    if reason := why_there_can_be_no_hosts():
        pytest.skip(reason)
    with ExitStack() as cleanup:
        yield Network(tmp_path, cleanup)


@pytest.fixture
def keys(tmp_path):
    Command("keygen", tmp_path / "keys").end().succeeded()
    return tmp_path / "keys"


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def wait_for(condition, *running):
    def has_happened():
        for each in running:
            each.check_it_runs()
        return condition()

    wait_until(has_happened)


def wait_until_healthy(pod):
    wait_for(lambda: pod.passes("startupProbe"), pod.started)
    assert pod.passes("livenessProbe")


def succeeded(*running):
    """One that fails may leave the others waiting, so its log is shown at once."""

    def have_all_ended():
        statuses = [each.process.poll() for each in running]
        assert not any(statuses), [each.log() for each in running]
        return None not in statuses

    wait_until(have_all_ended)


@needs_bubblewrap
def test_three_exported_pods_find_the_pulses_that_one_host_does(network, keys, tmp_path):
    manifests = export(PULSE_SEARCH / "three_hosts.toml", "--device=cpu", "--name=pulses")
    (volume := tmp_path / "volume").mkdir()
    pods = schedule(manifests, network, {"pulses-keys": keys, "pulses-archive": volume})
    capture, search, archive = (pods[f"pulses-{n}"] for n in ("capture", "search", "archive"))
    assert not archive.passes("startupProbe")

    # The end of the chain first, then its start, which has to hold its first block for the middle.
    for pod in (archive, capture):
        pod.start()
        wait_until_healthy(pod)
    search.start()

    succeeded(capture.started, search.started, archive.started)
    assert recordings_in(volume) == pulses_found_by_one_host(tmp_path / "alone")
    assert [pod.host.shm_files() for pod in pods.values()] == [[], [], []]
    assert not archive.passes("livenessProbe")


@needs_bubblewrap
def test_a_killed_container_starts_again_over_its_rings_and_recordings(network, keys, tmp_path):
    (tmp_path / "live.toml").write_text(LIVE_ON_TWO_HOSTS)
    manifests = export(tmp_path / "live.toml", "--device=cpu", "--name=live")
    (volume := tmp_path / "volume").mkdir()
    near, far = schedule(manifests, network, {"live-keys": keys, "live-far": volume}).values()

    def wait_for_samples_in(name):
        path = volume / name
        wait_for(lambda: path.exists() and path.stat().st_size > 1 << 18, near.started, far.started)

    near.start()
    far.start()
    wait_for_samples_in("tone_000000.npy")
    far.started.process.kill()
    wait_until(lambda: far.host.status("rx")["state"] == "dead")
    assert not far.passes("livenessProbe")
    first = (volume / "tone_000000.npy").read_bytes()

    far.start()
    wait_until_healthy(far)
    wait_for_samples_in("tone_000001.npy")
    near.signal(signal.SIGTERM)
    succeeded(near.started, far.started)
    assert (volume / "tone_000000.npy").read_bytes() == first
    assert len(np.load(volume / "tone_000001.npy")) > 0
    assert [near.host.shm_files(), far.host.shm_files()] == [[], []]


class Stream:
    """A first writer and its server, on a host of their own."""

    def __init__(self, network, keys, readers):
        self._network, self._keys, self.host = network, f"--keys={keys}", network.add("first")
        (self.host.folder / "mine.py").write_text(CODE)
        source = ["--source=mine:counting", "--device=cpu", "--slots=8", f"--readers={readers}"]
        self._address = f"{self.host.address}:7460"
        self.running = [
            self.host.ipcpipe("produce", "rx", *source),
            self.host.ipcpipe("serve", "rx", f"tcp://{self._address}", self._keys),
        ]

    def subscribe(self, name, *options):
        host = self._network.add(name)
        (host.folder / "mine.py").write_text(CODE)
        source = [f"--source=ring://{self._address}", self._keys, "--connect-timeout=100"]
        ring = ["--device=cpu", "--readers=1", "--json"]
        subscriber = host.ipcpipe("produce", "rx", *source, *ring, *options)
        self.running += [subscriber, host.ipcpipe("consume", "rx", "mine:Check")]
        return host, subscriber

    def go_on(self):
        (self.host.folder / "go_on").touch()

    def end(self):
        succeeded(*self.running)
        assert [file for host in self._network.hosts.values() for file in host.shm_files()] == []


def seen_by(host):
    return lines_of(host.folder / "seen")


def test_two_hosts_in_a_group_get_every_block_once_between_them(network, keys):
    stream = Stream(network, keys, readers=2)
    (a, _), (b, _) = (stream.subscribe(name, "--group=search") for name in "ab")
    stream.go_on()
    stream.end()
    assert sorted(seen_by(a) + seen_by(b)) == EVERY_BLOCK
    assert seen_by(a)
    assert seen_by(b)


def test_a_link_that_is_cut_and_put_back_loses_nothing(network, keys):
    stream = Stream(network, keys, readers=1)
    far, subscriber = stream.subscribe("far")
    wait_for(lambda: len(seen_by(far)) == BLOCKS // 2, *stream.running)

    far.set_link("down")
    stream.go_on()  # So that blocks are on their way, and the first ring fills.
    wait_for(lambda: "Trying again" in subscriber.log(), *stream.running)
    assert len(seen_by(far)) == BLOCKS // 2
    assert stream.host.status("rx")["blocks"] == BLOCKS // 2 + 8
    far.set_link("up")

    stream.end()
    assert seen_by(far) == EVERY_BLOCK
    summary = subscriber.end().summary
    assert (summary["resumes"], summary["new_seats"], summary["dropped_rows"]) == (1, 0, 0)
