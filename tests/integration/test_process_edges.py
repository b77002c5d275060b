"""Standard streams that are closed, full or broken, and signals to a command that is exiting."""

import os
import signal
import subprocess
import sys

import pytest

import ipcpipe
from tests.support.commands import PATIENCE
from tests.support.rings import send, wait_until

IPCPIPE = [sys.executable, "-m", "ipcpipe"]
ALL_CLOSED = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]

LIBRARY_WITH_NO_STREAMS = """
import os, sys, ipcpipe

def check():
    for number in range(3):
        try:
            os.write(number, b"a log line")
        except OSError:
            continue
        os._exit(10 + number)

sys.setprofile(lambda *_: check())  # Even a descriptor that is open for a moment counts.
with ipcpipe.create(sys.argv[1], (8,), "u1", device="cpu"):
    for look in (ipcpipe.status, ipcpipe.attach):
        os.closerange(0, 3)
        found = look(sys.argv[1])
    found.close()
"""

SIGNAL_IN_TEARDOWN = """
import os, signal

class Last:
    def __del__(self, kill=os.kill, me=os.getpid(), write=os.write, number=signal.SIGTERM):
        for _ in range({signals}):
            kill(me, number)
        write(2, b"survived")

last = Last()  # Python deletes it after it has given up its signal handlers.

def stage(reader):
    pass
"""


@pytest.fixture
def start(cleanup):
    def start(*command, **options):
        process = subprocess.Popen(command, **{"stderr": subprocess.PIPE, **options})
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    return start


@pytest.fixture
def sinks(cleanup):
    reading, broken = os.pipe()
    os.close(reading)
    cleanup.callback(os.close, broken)
    full = os.open("/dev/full", os.O_WRONLY)
    cleanup.callback(os.close, full)
    return {"full": full, "broken": broken}


def ending(process):
    errors = process.communicate(timeout=PATIENCE)[1] or b""
    return process.returncode, errors.decode().splitlines()


def test_the_library_keeps_off_the_standard_descriptors(name, start, sweep):
    process = start(*ALL_CLOSED, sys.executable, "-c", LIBRARY_WITH_NO_STREAMS, name)
    assert ending(process) == (0, [])


def test_a_recorder_with_no_streams_keeps_its_files_off_them(name, start, make_writer, tmp_path):
    writer, path = make_writer("cpu"), tmp_path / "x.sigmf-data"
    recorder = start(*ALL_CLOSED, *IPCPIPE, "consume", name, "record", "--output", path)
    writer.wait_for_readers(1, PATIENCE)
    send(writer, 7)
    wait_until(lambda: path.exists() and path.stat().st_size)
    assert [os.readlink(f"/proc/{recorder.pid}/fd/{number}") for number in range(3)] == ["/"] * 3
    assert ipcpipe.status(name).state == "live"
    writer.close()
    assert ending(recorder) == (0, [])
    assert path.stat().st_size == writer.totals.bytes


@pytest.mark.parametrize(
    ("sink", "arguments", "words"),
    [
        ("full", ["--help"], "No space left on device. Make room"),
        ("broken", ["top", "--wait", "0"], "Broken pipe. Check the program"),
    ],
)
def test_a_failed_output_is_one_line_and_a_failure(start, sinks, sink, arguments, words):
    status, (line,) = ending(start(*IPCPIPE, *arguments, stdout=sinks[sink]))
    assert status == 1
    assert f"cannot write to standard output: {words}" in line


def test_a_failed_output_leaves_the_real_error_last(start, sinks):
    status, lines = ending(start(*IPCPIPE, "status", "--reader=x", "--json", stdout=sinks["full"]))
    assert (status, len(lines)) == (2, 2)
    assert "--reader looks in one ring" in lines[1]


def test_a_failed_output_stops_a_stage_that_prints(name, start, sinks, make_writer, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def stage(reader):\n    for block in reader: print(block.seq, flush=True)"
    )
    writer = make_writer("cpu")
    stage = start(*IPCPIPE, "consume", name, "mine:stage", stdout=sinks["broken"], cwd=tmp_path)
    writer.wait_for_readers(1, PATIENCE)
    send(writer, 1)
    status, (line,) = ending(stage)
    assert status == 1
    assert "Broken pipe" in line


def test_a_failed_log_stops_nothing(name, start, sinks, make_writer, tmp_path):
    (tmp_path / "mine.py").write_text("def stage(reader):\n    print('seen'); return {'done': 1}")
    make_writer("cpu")
    streams = {"stdout": subprocess.PIPE, "stderr": sinks["full"]}
    stage = start(*IPCPIPE, "consume", name, "mine:stage", "--json", cwd=tmp_path, **streams)
    assert b'"done": 1' in stage.communicate(timeout=PATIENCE)[0]
    assert stage.returncode == 0


@pytest.mark.parametrize(
    ("signals", "expected"), [(1, (0, ["survived"])), (2, (-signal.SIGTERM, []))]
)
def test_only_a_second_signal_ends_an_exit(name, start, make_writer, tmp_path, signals, expected):
    (tmp_path / "mine.py").write_text(SIGNAL_IN_TEARDOWN.format(signals=signals))
    make_writer("cpu")
    stage = start(*IPCPIPE, "consume", name, "mine:stage", stdout=subprocess.DEVNULL, cwd=tmp_path)
    assert ending(stage) == expected
