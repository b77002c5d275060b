"""Samples on standard output: the `cat` stage, and a stage of one's own with --clean-stdout."""

import fcntl
import json
import os
import pty
import resource
import select
import shutil
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import ipcpipe
from ipcpipe_services.data_output import PIPE_BYTES
from ipcpipe_services.engine.inlet import Seat
from ipcpipe_services.outcome import BadUsage, Failure
from ipcpipe_services.stages.cat import Cat
from ipcpipe_services.stages.plans import StageRequest, make_plan
from tests.support.commands import PATIENCE
from tests.support.recording import drive
from tests.support.rings import ROWS, full, send, wait_until

LARGE = np.arange(PIPE_BYTES, dtype="u4")  # Four pipes' worth.
OWN_STAGES = """
import os, sys

def buffered(reader):
    for block in reader:
        sys.stdout.buffer.write(block.array)
    return {"mine": 1}

def direct(reader):
    for block in reader:
        while True:
            os.write(1, block.array)
"""
STAGES = {
    "cat": ["cat"],
    "buffered": ["mine:buffered", "--clean-stdout"],
    "direct": ["mine:direct", "--clean-stdout"],
}


@pytest.fixture
def writer(name, cleanup):
    made = ipcpipe.create(name, LARGE.shape, LARGE.dtype, slots=2, device="cpu")
    cleanup.callback(made.abort)
    return made


@pytest.fixture
def start(name, cleanup, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_STAGES)

    def start(stage, stdout=subprocess.PIPE, **options):
        command = [sys.executable, "-m", "ipcpipe", "consume", name, *STAGES[stage], "--json"]
        process = subprocess.Popen(
            command, stdout=stdout, stderr=subprocess.PIPE, cwd=tmp_path, **options
        )
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    return start


@pytest.fixture
def pipe(cleanup):
    reading, writing = os.pipe()
    return cleanup.enter_context(open(reading, "rb")), cleanup.enter_context(open(writing, "wb"))


def feed(writer):
    writer.wait_for_readers(1, PATIENCE)
    writer.write(LARGE)


def wait_until_full(writing):
    wait_until(lambda: not select.select([], [writing], [], 0)[1])


def ending(process):
    """The status, the summary, and the log without the line that describes the samples."""
    process.wait(PATIENCE)
    lines = process.stderr.read().decode().splitlines()
    (summary,) = [json.loads(line) for line in lines if line.startswith("{")]
    log = [line for line in lines if not line.startswith(("{", "ipcpipe: writing"))]
    return process.returncode, summary, log


def drain(reader):
    stage = Cat()
    drive(stage, reader)
    return stage.summary


@pytest.mark.skipif(not shutil.which("sox"), reason="needs sox")
def test_sox_gets_the_samples_by_following_the_log(name, command, start, tmp_path):
    samples = np.random.default_rng(1).integers(-(2**15), 2**15, (5000, 2)).astype("i2")
    samples.astype(">i2").tofile(tmp_path / "in.raw")
    source = ["--source", tmp_path / "in.raw", "--format", "ci16_be", "--sample-rate", 48000]
    producer = command("produce", name, *source, "--readers", 1, "--device", "cpu")
    cat = start("cat")
    assert b"ci16_le, 1 channel, 48000 samples a second" in cat.stderr.readline()
    sox = ["sox", "-t", "s16", "-L", "-c", "2", "-r", "48000", "-", tmp_path / "out.wav"]
    subprocess.run(sox, stdin=cat.stdout, check=True, timeout=PATIENCE)
    assert np.array_equal(soundfile.read(tmp_path / "out.wav", dtype="int16")[0], samples)
    status, summary, log = ending(cat)
    assert (status, summary["written_bytes"], log) == (0, samples.nbytes, [])
    producer.end().succeeded()


@pytest.mark.parametrize("stage", ["cat", "buffered"])
def test_a_non_blocking_pipe_gets_the_samples_and_nothing_else(writer, start, pipe, stage):
    reading, writing = pipe
    os.set_blocking(writing.fileno(), False)
    process = start(stage, writing)
    feed(writer)
    wait_until_full(writing)
    assert fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ) == PIPE_BYTES
    writing.close()
    assert reading.read(LARGE.nbytes) == LARGE.tobytes()
    writer.close()
    assert reading.read() == b""
    status, summary, log = ending(process)
    assert (status, summary["bytes"], log) == (0, LARGE.nbytes, [])


@pytest.mark.parametrize("stage", STAGES)
def test_a_reader_that_leaves_during_a_write_is_a_quiet_end(writer, start, stage):
    process = start(stage)
    feed(writer)
    assert process.stdout.read(8) == LARGE[:2].tobytes()
    process.stdout.close()
    status, summary, log = ending(process)
    assert (status, "error" in summary, log) == (0, False, [])


def test_a_reader_that_leaves_an_idle_ring_frees_the_seat(name, writer, start):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = start("cat", theirs)
        writer.wait_for_readers(1, PATIENCE)
    status, summary, log = ending(process)
    assert (status, summary["written_bytes"], log) == (0, 0, [])
    assert ipcpipe.status(name).readers == ()


@pytest.mark.parametrize(("stage", "blocking"), [("cat", True), ("buffered", False)])
def test_one_signal_ends_a_write_that_nobody_reads(writer, start, pipe, stage, blocking):
    reading, writing = pipe
    os.set_blocking(writing.fileno(), blocking)
    process = start(stage, writing)
    feed(writer)
    wait_until_full(writing)
    writing.close()
    process.send_signal(signal.SIGTERM)
    status, summary, (warning,) = ending(process)
    assert (status, "is still full" in warning) == (0, True)
    assert reading.read() == LARGE.tobytes()[: summary.get("written_bytes", PIPE_BYTES)]


@pytest.mark.parametrize("stage", ["cat", "buffered"])
def test_a_file_that_can_take_no_more_is_one_line(writer, start, tmp_path, stage):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    with open(tmp_path / "out", "wb") as file:
        process = start(stage, file, preexec_fn=limit)
    feed(writer)
    status, _, (line,) = ending(process)
    assert status == 1
    assert "cannot write to standard output: File too large" in line
    assert ("first 100,000 bytes" in line) == (stage == "cat")
    assert (tmp_path / "out").read_bytes() == LARGE.tobytes()[:100_000]


@pytest.mark.parametrize(
    ("open_output", "words"),
    [(pty.openpty, "is a terminal"), (lambda: os.pipe()[::-1], "not open for writing")],
)
def test_an_unfit_output_is_refused(capfd, open_output, words):
    other_end, output = open_output()
    os.dup2(output, 1)  # capfd puts the real one back.
    with pytest.raises(BadUsage, match=f"{words}. Pipe it into a program, or add > FILE"):
        Cat()
    with capfd.disabled():
        os.close(output)
        os.close(other_end)


def test_a_gpu_ring_is_read_on_the_cpu(cuda, make_writer, make_reader, capfdbinary):
    with pytest.raises(BadUsage, match="Leave out --device cuda"):
        make_plan(StageRequest("cat", Seat("x", "cat", "cuda"), {}, {}))
    writer, reader = make_writer(cuda), make_reader(device=Cat.device)
    send(writer, 7)
    writer.close()
    drain(reader)
    assert capfdbinary.readouterr().out == full(7).tobytes()


@pytest.mark.parametrize("batch", [1, 4])
def test_every_gap_is_told_and_none_is_filled(make_writer, make_reader, capfdbinary, logged, batch):
    writer, reader = make_writer("cpu"), make_reader(batch=batch)
    send(writer, 1)
    writer.skip(9)
    send(writer, 2)
    with writer.claim() as block:
        block.array[:], block.missing_rows = 0, ROWS
        block.metadata = {"sender_restarted": True}
    writer.close()
    assert drain(reader) == {"written_bytes": 3 * 4 * ROWS}
    assert capfdbinary.readouterr().out == np.concatenate([full(1), full(2), full(0)]).tobytes()
    assert logged.messages[1:] == [
        "the output has gaps from byte 4096 on: rows dropped 9",
        "the output has gaps from byte 8192 on: rows filled with zeros 1,024, restarts 1",
    ]


@pytest.mark.parametrize(
    ("row", "dtype", "metadata", "said"),
    [
        ((3, 2), "u1", {"datatype": "cu8", "sample_rate": 2.4e6}, "cu8, 3 channels, 2400000 sam"),
        ((2,), "i2", {}, "ri16_le, 2 channels, at an unknown rate"),
        ((), "c8", {"datatype": "cf32_be", "sample_rate": "fast"}, "cf32_le, 1 channel, at an"),
        ((4, 3), "f2", {}, "float16, 12 channels, at an unknown rate, in rows of float16 (4, 3)"),
    ],
)
def test_any_ring_is_described_and_copied(
    name, make_reader, capfdbinary, logged, row, dtype, metadata, said
):
    samples = np.arange(5 * np.prod(row, dtype=int)).astype(dtype).reshape(5, *row)
    with ipcpipe.create(name, (8, *row), dtype, device="cpu", metadata=metadata) as writer:
        reader = make_reader()
        writer.write(samples[:0])
        writer.write(samples)
        writer.close()
    drain(reader)
    assert logged.messages[0].startswith(f"writing {said}")
    assert capfdbinary.readouterr().out == samples.tobytes()


def test_a_successor_with_another_rate_ends_the_output(
    make_writer, make_reader, capfdbinary, in_thread
):
    writer = make_writer("cpu", metadata={"sample_rate": 1})
    reader = make_reader(reconnect=True)
    draining = in_thread(drain, reader)
    for value, rate in enumerate([1, 2]):
        send(writer, value)
        writer.close()
        writer = make_writer("cpu", metadata={"sample_rate": rate})
        writer.wait_for_readers(1, PATIENCE)
    send(writer, 2)
    with pytest.raises(Failure, match=r"2 samples a second.* start the next program again"):
        draining.result(PATIENCE)
    reader.close()
    reader = make_reader()
    send(writer, 3)
    writer.close()
    drain(reader)
    assert capfdbinary.readouterr().out == np.concatenate([full(0), full(1), full(3)]).tobytes()
