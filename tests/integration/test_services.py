"""The commands, as separate processes."""

import hashlib
import os
import signal
import subprocess

import numpy as np
import pytest

import ipcpipe
from ipcpipe_services import pattern
from tests.support.rings import files_of, send, wait_until

CPU = ("--device", "cpu")

STAGES = """
import hashlib, sys, time
from tests.support.gpu import host

def digest(reader):
    print("chatter")
    sha = hashlib.sha256()
    for block in reader:
        sha.update(host(block.array).tobytes())
    return {"sha256": sha.hexdigest(), "shape": reader.shape[1:]}

def broken(reader):
    return {}["key"]

def leaves(reader):
    sys.exit(0)

def deaf(reader):
    while True:
        time.sleep(1)
"""


@pytest.fixture
def stages(tmp_path):
    (tmp_path / "mine.py").write_text(STAGES)
    return {"cwd": tmp_path}


def seated(name, count=1):
    wait_until(lambda: len(ipcpipe.status(name).readers) == count)


def test_demo(real_device, command):
    summary = command("demo", "--device", real_device, "--blocks", 20).end().succeeded()
    assert (summary["bytes"], summary["bad_blocks"]) == (20 << 22, 0)


def test_demo_without_a_gpu_says_so_readably(command):
    ended = command("demo", "--blocks", 2, as_json=False, env={"CUDA_VISIBLE_DEVICES": ""}).end()
    assert ended.status == 0
    assert "using the CPU, because" in ended.errors
    assert ["bad", "blocks", "0"] in [line.split() for line in ended.out.splitlines()]


def test_bench_reports_each_case(command):
    options = ["--seconds", 0.05, "--block-bytes", "64KiB", "--readers", 1, "--readers", 2]
    results = command("bench", *CPU, *options).end().succeeded()["results"]
    assert [(each["block_bytes"], each["readers"]) for each in results] == [(65536, 1), (65536, 2)]
    assert all(each["bytes_per_second"] > 0 < each["percent_of_bare"] for each in results)


def test_bench_and_a_stage_of_ones_own_take_batches(name, command):
    options = ["--seconds", 0.05, "--block-bytes", "4KiB", "--readers", 1, "--batch", 24]
    (result,) = command("bench", *CPU, *options).end().succeeded()["results"]
    assert (result["batch"], result["blocks_per_second"] > 0) == (24, True)
    assert "Leave out --batch" in command("consume", name, "verify", "--batch", 2).end().complaint(
        2
    )


@pytest.mark.parametrize("block_bytes", [4096, 1001])
def test_verify_finds_single_bad_bytes(real_device, block_bytes, name, command):
    consumer = command("consume", name, "verify")
    with ipcpipe.create(name, block_bytes, "uint8", device=real_device) as writer:
        writer.wait_for_readers(1, timeout=60)
        for seq in range(20):
            with writer.claim() as block:
                pattern.fill(block.array, seq * block_bytes)
                block.array[{3: [0], 9: [-1], 11: [500, 900]}.get(seq, [])] ^= 1
    ended = consumer.end()
    assert "3 blocks differ from the test pattern" in ended.complaint(1)
    assert (ended.summary["blocks"], ended.summary["bad_blocks"]) == (20, 3)


def test_options_come_from_the_environment_too(name, command):
    env = {
        "IPCPIPE_PRODUCE_SOURCE": "pattern",
        "IPCPIPE_PRODUCE_BLOCKS": "3",
        "IPCPIPE_PRODUCE_BLOCK_BYTES": "1k",
        "IPCPIPE_PRODUCE_FORMAT": "ri16_le",
        "IPCPIPE_PRODUCE_JSON": "1",
    }
    summary = command("produce", name, *CPU, env=env, as_json=False).end().succeeded()
    assert (summary["blocks"], summary["rows"], summary["bytes"]) == (3, 1500, 3000)


def test_standard_input_reaches_a_users_stage(device, name, command, stages):
    data = np.random.default_rng(4).bytes(4 * 100_003)
    options = ["--source", "-", "--format", "ci16_le", "--block-bytes", 4096, "--device", device]
    consumer = command("consume", name, "mine:digest", **stages)
    command("produce", name, *options, stdin=subprocess.PIPE).end(data).succeeded()
    ended = consumer.end()
    assert ended.succeeded()["sha256"] == hashlib.sha256(data).hexdigest()
    assert ended.summary["shape"] == [1, 2]
    assert "chatter" in ended.errors


def test_a_slow_input_is_flushed_and_a_ragged_end_reported(name, command):
    options = ["--source", "-", "--format", "ri16_be", *CPU]
    producer = command("produce", name, *options, stdin=subprocess.PIPE)
    with ipcpipe.attach(name, timeout=30) as reader:
        os.write(producer.process.stdin.fileno(), b"\x00\x01\x00")
        assert next(reader).array.tolist() == [[1]]
        os.write(producer.process.stdin.fileno(), b"\x02\x00")
        assert next(reader).array.tolist() == [[2]]
    assert "ended 1 bytes into a row of 2" in producer.end(b"").complaint(1)


def test_a_users_stage_that_fails_or_exits(name, command, stages, make_writer):
    make_writer("cpu")
    complaint = command("consume", name, "mine:broken", **stages).end().complaint(1)
    assert "raised KeyError: 'key'" in complaint
    assert "mine.py, line 13" in complaint
    assert command("consume", name, "mine:leaves", **stages).end().succeeded()["blocks"] == 0


def test_a_killed_producer_fails_its_consumer_but_keeps_the_result(name, command, tmp_path, sweep):
    producer = command("produce", name, "--source", "tone", "--readers", 1, "--slots", 2, *CPU)
    consumer = command("consume", name, "spectrum", "--output", tmp_path / "x.npz")
    wait_until(lambda: ipcpipe.status(name).blocks > 3)
    producer.signal(signal.SIGKILL)
    ended = consumer.end()
    assert "died before block" in ended.complaint(1)
    assert ended.summary["peak_hz"] == [125_000]
    assert (tmp_path / "x.npz").exists()


def test_a_reconnecting_consumer_outlives_its_producers(name, command):
    consumer = command("consume", name, "verify", "--reconnect")
    for _ in range(2):
        options = ["--source", "pattern", "--readers", 1, "--blocks", 5, *CPU]
        command("produce", name, *options).end().succeeded()
    consumer.signal(signal.SIGTERM)
    assert consumer.end().succeeded()["blocks"] == 10


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("blocked_on", ["readers", "slot", "drain", "input", "pace"])
def test_a_signal_stops_a_blocked_producer(name, command, make_reader, number, blocked_on):
    options, blocks = {
        "readers": ("--source tone --readers 2", 0),
        "slot": ("--source tone --readers 1", 2),
        "drain": ("--source tone --readers 1 --blocks 1", 1),
        "input": ("--source - --format cu8", 0),
        "pace": ("--source tone --readers 1 --bytes-per-second 1", 1),
    }[blocked_on]
    options = [*options.split(), "--slots", 2, "--drain-timeout", 0.1, *CPU]
    never_written, held_open = os.pipe()
    producer = command("produce", name, *options, stdin=never_written)
    reader = make_reader()
    if blocked_on == "drain":
        wait_until(lambda: not files_of(name))
    else:
        wait_until(lambda: ipcpipe.status(name).blocks == blocks)
    producer.signal(number)
    assert producer.end().succeeded()["blocks"] == blocks
    assert len([block.seq for block in reader]) == blocks
    os.close(never_written)
    os.close(held_open)


@pytest.mark.parametrize("stage", ["null", "spectrum", "mine:digest"])
def test_a_signal_stops_a_blocked_consumer(name, command, stages, make_writer, stage):
    writer = make_writer("cpu")
    consumer = command("consume", name, stage, **stages)
    seated(name)
    send(writer, 1)
    wait_until(lambda: not ipcpipe.status(name).readers[0].lag)
    consumer.signal(signal.SIGINT)
    summary = consumer.end().succeeded()
    assert summary["blocks"] == 1
    assert ("sha256" in summary) == (stage == "mine:digest")


def test_a_signal_stops_a_consumer_that_has_no_ring(name, command):
    consumer = command("consume", name, "verify")
    assert b"waiting for ring" in consumer.process.stderr.readline()
    consumer.signal(signal.SIGTERM)
    assert consumer.end().succeeded()["blocks"] == 0


def test_a_second_signal_ends_even_a_deaf_stage(name, command, stages, make_writer):
    make_writer("cpu")
    consumer = command("consume", name, "mine:deaf", **stages)
    seated(name)
    consumer.signal(signal.SIGINT)
    consumer.signal(signal.SIGTERM)
    assert consumer.end().status in (128 + signal.SIGINT, 128 + signal.SIGTERM)


def test_a_closed_log_does_not_end_the_stream(name, command):
    producer = command("produce", name, "--source", "tone", "--readers", 1, "--blocks", 2, *CPU)
    producer.process.stderr.close()
    assert command("consume", name, "null").end().succeeded()["blocks"] == 2
    assert producer.process.wait(30) == 0


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("produce a/b --source tone", 2, "cannot name a ring"),
        ("produce RING", 2, "Missing option '--source'"),
        ("produce RING --source nothing.cu8", 1, "is not a file"),
        ("produce RING --source old.npz", 2, "Give --format"),
        ("produce RING --source odd.cu8", 1, "1 bytes after its last whole row"),
        ("produce RING --source tone --format ci12", 2, "not a SigMF datatype"),
        ("produce RING --source tone --block-bytes 1", 2, "less than one row"),
        ("produce RING --source tone --block-bytes lots", 2, "not a size"),
        ("produce RING --source tone --sample-rate nan", 2, "not a number above 0"),
        ("produce RING --source tone --block-bytes 1e15 --device cpu", 1, "/dev/shm"),
        ("produce RING --source tone --device cuda", 1, "no working GPU"),
        ("consume RING \x1b[2J", 2, r"no stage '\x1b[2J'"),
        ("consume RING absent:f", 2, "cannot load stage"),
        ("consume RING null --output x.npz", 2, "no use for --output"),
        ("consume RING spectrum --output x.txt", 2, ".npz or .png"),
        ("consume RING spectrum --output old.npz", 1, "--overwrite"),
        ("consume RING spectrum --output no/x.npz", 1, "not a folder"),
        ("consume RING null --timeout 0", 1, "no live ring"),
    ],
)
def test_bad_input_gets_one_line(name, command, tmp_path, arguments, status, words):
    (tmp_path / "odd.cu8").write_bytes(b"123")
    (tmp_path / "old.npz").write_bytes(b"mine")
    arguments = arguments.replace("RING", name).split()
    ended = command(*arguments, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}).end()
    complaints = [line for line in ended.errors.splitlines() if "using the CPU" not in line]
    assert complaints == [ended.complaint(status)]
    assert words in complaints[0]
    assert (tmp_path / "old.npz").read_bytes() == b"mine"
