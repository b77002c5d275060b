"""The operator's commands, and the helpers for users' own tests."""

import io
import os
import pty
import re
import signal
import socket
import struct
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console

import ipcpipe
from ipcpipe.testing import Producer
from ipcpipe_services.ops.metrics import RingCollector
from ipcpipe_services.ops.watch import look_at, render
from tests.support import faults
from tests.support.faults import Point
from tests.support.rings import files_of, send, take, wait_until

AWKWARD_LABEL = '[red]"a\\b"{x}'


def test_status_names_who_holds_the_writer(name, command, make_writer, make_reader):
    assert "is absent" in command("status", name).end().complaint(1)
    writer, quick = make_writer("cpu", slots=2), make_reader(label="quick")
    make_reader(label=AWKWARD_LABEL)
    send(writer, 1, 2)
    writer.skip(9)
    take(quick, 2)
    ring = command("status", name, "--reader", "quick", "--wait", 0).end().succeeded()
    assert (ring["full_slots"], ring["dropped_rows"], ring["bytes_per_second"]) == (2, 9, 0)
    assert [each["holds_writer"] for each in ring["readers"]] == [False, True]
    shown = command("status", name, "--wait", 0, as_json=False).end().out
    assert re.search(rf"{re.escape(AWKWARD_LABEL)} .* holds the writer back", shown)
    ended = command("status", name, "--reader", "other", "--wait", 0).end()
    assert "no reader 'other'" in ended.complaint(1)
    assert "cannot name a ring" in command("status", "a/b").end().complaint(2)


def test_status_and_metrics_show_a_group(name, make_writer, make_reader):
    writer = make_writer("cpu", slots=4)
    make_reader(group="node", label="node")
    make_reader(group="gone", grace=60).abort()
    worker = make_reader(group=AWKWARD_LABEL, label="worker")
    send(writer, 1, 2, 3)
    for _ in range(3):
        with pytest.raises(ZeroDivisionError), worker.receive(0):
            raise ZeroDivisionError
    assert worker.receive(0).seq == 1
    console = Console(width=200, file=io.StringIO())
    console.print(render([{"bytes_per_second": 1} | ring for ring in look_at(name)]))
    assert "3/4" in console.file.getvalue()
    rows = [" ".join(line.split()) for line in console.file.getvalue().splitlines()[4:]]
    assert rows == [
        f"node {os.getpid()} cpu 3 0",
        "gone 3 0 group with no member",
        f"{AWKWARD_LABEL} 2 1 group of 1, 1 handed out again, dropped block 0",
        f"- worker {os.getpid()} cpu 1 0",
    ]
    samples = [each for family in RingCollector(name, False).collect() for each in family.samples]
    found = {s.name: s.value for s in samples if s.labels.get("group") == AWKWARD_LABEL}
    assert found["ipcpipe_group_members"] == found["ipcpipe_group_dropped_blocks_total"] == 1
    assert found["ipcpipe_group_lag_blocks"] == 2
    assert found["ipcpipe_group_redelivered_blocks_total"] == 1


def test_counters_are_checked_and_shown(name, make_writer):
    writer = make_writer("cpu")
    writer.set_counters({"frames": 1, "x" * 32: 2})
    writer.set_counters({"resets": 3, "frames": 4})
    for bad in ({"Frames": 1}, {"frames": -1}, {f"n{n}": n for n in range(30)}):
        with pytest.raises(ValueError, match=r"counter|must be from 0"):
            writer.set_counters(bad)
    assert ipcpipe.status(name).counters == {"frames": 4, "x" * 32: 2, "resets": 3}


def test_counters_by_input_are_checked_and_shown(name, make_writer):
    with ipcpipe.create(name, 4, "u1", device="cpu", loss_mask_shape=(2, 3)) as writer:
        writer.set_counters({"frames": 1}, by_input={"packets": [1, 2, 3], "late": [0, 0, 7]})
        writer.set_counters({}, by_input={"packets": np.array([4, 5, 2**62])})
        for bad in ({"late": [1, 2]}, {"late": [1, 2, -1]}, {f"n{n}": [0] * 3 for n in range(15)}):
            with pytest.raises(ValueError, match=r"counter|must be from 0"):
                writer.set_counters({"frames": 2}, by_input=bad)
        ring = ipcpipe.status(name)
    assert ring.input_counters == {"packets": (4, 5, 2**62), "late": (0, 0, 7)}
    assert ring.counters == {"frames": 1}
    with pytest.raises(ValueError, match="needs a ring with a loss_mask_shape"):
        make_writer("cpu").set_counters({}, by_input={"packets": [1]})


def test_top_draws_on_a_terminal_until_ctrl_c(name, make_writer):
    make_writer("cpu")
    screen, terminal = pty.openpty()
    top = [sys.executable, "-m", "ipcpipe", "top", name, "--interval", "0.01"]
    with subprocess.Popen(top, stdout=terminal, env={**os.environ, "TERM": "xterm"}) as process:
        drawn = b""
        while drawn.count(b"Ctrl-C quits") < 2:
            drawn += os.read(screen, 1 << 16)
        process.send_signal(signal.SIGINT)
        while b"\x1b[?1049l" not in drawn:  # The screen is given back.
            drawn += os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert process.returncode == 0
    assert name.encode() in drawn


def test_metrics_show_packets_while_the_producer_runs(name, command, make_reader):
    exporter = command("metrics", name, "--port", 0)
    (port,) = re.findall(r"on 127\.0\.0\.1 port (\d+)", exporter.process.stderr.readline().decode())
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape():
        with direct.open(f"http://127.0.0.1:{port}/metrics") as answer:
            families = text_string_to_metric_families(answer.read().decode())
        samples = [sample for family in families for sample in family.samples]
        return {
            (s.name, s.labels.get("counter") or s.labels.get("label")): s.value for s in samples
        }

    assert scrape()["ipcpipe_ring_up", None] == 0
    options = "--source udp://127.0.0.1:0 --framing gnuradio --format ru8 --device cpu"
    with Producer(name, *options.split()), socket.socket(type=socket.SOCK_DGRAM) as udp:
        reader = make_reader(label=AWKWARD_LABEL)
        for counter in (1, 3):
            udp.sendto(struct.pack("<Q8x", counter), ("127.0.0.1", reader.metadata["port"]))
        wait_until(lambda: scrape().get(("ipcpipe_writer_counter_total", "missing_packets")))
        found = scrape()
    assert found["ipcpipe_writer_counter_total", "packets"] == 2
    assert found["ipcpipe_writer_events_total", "packets"] == 2
    assert found["ipcpipe_ring_bytes_total", None] == 24
    assert found["ipcpipe_reader_lag_blocks", AWKWARD_LABEL] >= 1
    assert "cannot serve" in command("metrics", "--port", port).end().complaint(1)
    exporter.signal(signal.SIGTERM)
    assert exporter.end().succeeded()["port"] == int(port)


def test_doctor_passes_on_a_working_host(real_device, command):
    checks = command("doctor", "--device", real_device).end().succeeded()["checks"]
    assert f"8 checked blocks on {real_device}" in checks[-1]["finding"]


@pytest.mark.long
def test_doctor_offers_a_way_round_cuda_ipc_only_if_it_works(command, tmp_path):
    # The simulated GPU has no compiler for the kernel that checks the blocks.
    (tmp_path / "sitecustomize.py").write_text(
        "from ipcpipe_services.stages import verify\n"
        "class Checker(verify.CpuChecker):\n"
        "    def check(self, array, position): super().check(array.get(), position)\n"
        "verify.GpuChecker = Checker\n"
    )
    path = f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}"
    for change, is_offered in (("SIMULATED_GPU_LACKS_IPC", True), ("CUDA_VISIBLE_DEVICES", False)):
        env = {"PYTHONPATH": path, change: "1" * is_offered}
        exchange = command("doctor", "--device", "cuda", env=env).end().summary["checks"][-1]
        assert exchange["result"] == "failed"
        assert ("each consumer --device cuda" in exchange["remedy"]) == is_offered


def test_the_commands_on_a_ring_with_fields(name, command, tmp_path):
    dtype = [("image", "u1", (2, 2)), ("gain", "f4")]
    with ipcpipe.create(name, 1, dtype, device="cpu", slots=8) as writer:
        assert command("status", name).end().succeeded()["fields"][0]["shape"] == [2, 2]
        shown = subprocess.check_output(
            [sys.executable, "-m", "ipcpipe", "status", name], text=True
        )
        assert "field image: uint8 (2, 2)" in shown
        for stage in (["spectrum"], ["record", "--output", tmp_path / "x.npy"]):
            assert "has the fields image, gain" in command("consume", name, *stage).end().complaint(
                1
            )
        viewer = command("consume", name, "null", "--latest")
        wait_until(lambda: [reader.lossy for reader in ipcpipe.status(name).readers] == [True])
        writer.claim().publish()
    assert viewer.end().succeeded()["bytes"] == 8


def test_doctor_gives_a_remedy_for_each_failure(command):
    ended = command("doctor", "--device", "cuda", env={"CUDA_VISIBLE_DEVICES": ""}).end()
    assert "CuPy, exchange" in ended.complaint(1)
    assert all(each["remedy"] for each in ended.summary["checks"] if each["result"] != "ok")


@pytest.mark.parametrize("segment_too", [True, False], ids=["dead ring", "only semaphores"])
def test_clean_removes_what_the_dead_left(name, command, make_peer, segment_too):
    peer = make_peer()
    peer("writer = small_ring(name, 'cpu')")
    assert command("clean", name).end().succeeded() == {"removed": []}
    assert len(files_of(name)) == 66
    peer.kill()
    assert "is dead" in command("status", name).end().complaint(1)
    if not segment_too:
        os.unlink(f"/dev/shm/ipcpipe.{name}")
    assert command("clean", name).end().succeeded() == {"removed": [name]}


def test_clean_spares_a_ring_that_replaces_the_dead_one(name, make_peer, make_writer):
    peer = make_peer()
    peer("writer = small_ring(name, 'cpu')")
    peer.kill()
    faults.once(Point.BEFORE_OWNER_LOCK, lambda: make_writer("cpu"))
    assert ipcpipe.clean(name) == []
    assert (ipcpipe.status(name).state, len(files_of(name))) == ("live", 66)


def test_a_foreign_file_is_shown_and_spared(name, command):
    path = Path(f"/dev/shm/ipcpipe.{name}")
    path.write_text("not ours")
    rings = command("status", "--wait", 0).end().succeeded()["rings"]
    (ring,) = [each for each in rings if each["name"] == name]
    assert (ring["state"], ipcpipe.clean(name)) == ("unreadable", [])
    path.unlink()


@pytest.mark.parametrize(
    ("patch", "error", "words"),
    [
        ("os.getpid = lambda: writers_pid", "", "same PID number"),
        ("os.geteuid = lambda: 54321", "", "another user, uid"),
        ("", "cudaErrorMapBufferObjectFailed", "separate /dev/shm"),
    ],
)
def test_a_failed_import_names_its_cause(cuda, make_writer, make_peer, patch, error, words):
    make_writer(cuda)
    peer = make_peer(writers_pid=os.getpid(), error=error)
    with pytest.raises(Exception, match=f"RingError.*{words}"):
        peer(f"""
            from ipcpipe._devices.interface import DeviceError
            def refuse(): raise DeviceError(error)
            faults.once(Point.BEFORE_IMPORT, refuse)
            ipcpipe._ring.waiting.DYING_SECONDS = 0
            {patch}
            ipcpipe.attach(name)
        """)


USERS_TESTS = """
import pytest, ipcpipe
from ipcpipe.testing import Producer

OPTIONS = "--source", "tone", "--device", "cpu", "--readers", 1

def test_to_the_end(ring_name):
    with Producer(ring_name, *OPTIONS, "--blocks", 3) as producer, ipcpipe.attach(ring_name) as r:
        assert [block.seq for block in r] == [0, 1, 2]
        assert producer.wait()["blocks"] == 3

def test_a_crash(ring_name):
    print("ring:", ring_name)
    producer = Producer(ring_name, *OPTIONS)
    with ipcpipe.attach(ring_name) as reader, pytest.raises(ipcpipe.WriterLost):
        producer.kill()
        for _ in reader:
            pass

def test_a_mistake(ring_name):
    with pytest.raises(ipcpipe.RingError, match="is not a file"):
        Producer(ring_name, "--source", "absent.cu8")
"""


def test_the_helpers_work_in_a_users_own_project(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["ipcpipe.testing"]')
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    printed = subprocess.check_output(
        [sys.executable, "-m", "pytest", "-s"], cwd=tmp_path, text=True
    )
    assert "3 passed" in printed
    assert not files_of(re.findall(r"ring: (\S+)", printed)[0])
