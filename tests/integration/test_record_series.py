"""Splitting a recording, keeping it within a size, and replaying it as one stream."""

import gc
import os
import random
import signal
import tracemalloc

import numpy as np
import pytest

import ipcpipe
from ipcpipe_services import pattern
from ipcpipe_services.outcome import BadUsage, Failure
from ipcpipe_services.stages.record import Record
from tests.support.commands import PATIENCE
from tests.support.recording import drive, judged, record
from tests.support.replay import replay
from tests.support.rings import wait_until

START, MS = 1_700_000_000_123_456_789, 10**6
RATE = {"sample_rate": 1000, "datatype": "ri16_le"}


def counting(blocks, rows=8, timed=True):
    def send(writer):
        for n in range(blocks):
            samples = np.arange(n * rows, (n + 1) * rows, dtype="int16")
            writer.write(samples, time_ns=START + n * rows * MS if timed else None)

    return send


def names(folder, pattern="[!.]*"):
    return sorted(path.name for path in folder.glob(pattern))


def total_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("[!.]*"))


@pytest.mark.long
def test_a_thousand_rotations_join_up(name, command, tmp_path):
    output = tmp_path / "p-{index}.sigmf-data"
    source = ["--source", "pattern", "--blocks", 100, "--block-bytes", 10_020, "--readers", 1]
    producer = command("produce", name, *source, "--device", "cpu")
    recorder = command("consume", name, "record", "--output", output, "--split-bytes", 1002)
    assert recorder.end().succeeded()["files"] == 1000
    producer.end().succeeded()
    expected = np.empty(1_002_000, "u1")
    pattern.fill(expected, 0)
    parts = [(tmp_path / each).read_bytes() for each in names(tmp_path, "*-data")]
    assert ({len(part) for part in parts}, b"".join(parts)) == ({1002}, expected.tobytes())
    producer = command("produce", name, "--source", output, "--device", "cpu")
    assert command("consume", name, "verify").end().succeeded()["bytes"] == 1_002_000
    assert producer.end().succeeded()["files"] == 1000


def test_rotating_holds_no_more_memory_or_descriptors(name, tmp_path):
    held = []

    def send(writer):
        for _ in range(2):
            counting(300, timed=False)(writer)
            gc.collect()
            held.append((tracemalloc.get_traced_memory()[0], len(os.listdir("/proc/self/fd"))))

    tracemalloc.start()
    try:
        record(name, tmp_path / "{index}.raw", send, split_bytes=16, keep_bytes=160)
    finally:
        tracemalloc.stop()
    assert held[1][0] - held[0][0] < 300 * 100
    assert held[1][1] - held[0][1] < 8
    assert (tmp_path / ".{index}.raw.kept.jsonl").stat().st_size < 2000


@pytest.mark.parametrize("suffix", [".sigmf-data", ".wav", ".npy", ".raw"])
@pytest.mark.parametrize("split", [{"split_seconds": 0.005}, {"split_bytes": 11}])
def test_each_format_splits_at_the_exact_row(name, tmp_path, suffix, split):
    output = tmp_path / f"{{a}}-{{index}}{suffix}"
    assert record(name, output, counting(4), metadata=RATE, **split) == {"files": 7}
    assert names(tmp_path, f"*{suffix}") == [f"{{a}}-{n:06d}{suffix}" for n in range(7)]
    found = replay(name, output, format="ri16_le")
    assert found.samples.ravel().tolist() == list(range(32))
    assert [(b.rows, b.metadata) for b in found.blocks] == [(5, {})] * 6 + [(2, {})]


def test_a_name_has_the_time_of_its_first_row(name, tmp_path):
    output = tmp_path / "{time}.sigmf-data"
    record(name, output, counting(2), metadata=RATE, split_seconds=0.01)
    first, second = "20231114T221320.123456Z", "20231114T221320.133456Z"
    assert names(tmp_path, "*-data") == [f"{first}.sigmf-data", f"{second}.sigmf-data"]
    assert [b.time_ns for b in replay(name, output).blocks] == [START, START + 10 * MS]
    record(name, output, counting(1), metadata=RATE)
    assert judged(tmp_path / f"{first}.1.sigmf-data").sample_count == 8


def test_with_no_rate_the_blocks_times_split(name, tmp_path):
    record(name, tmp_path / "{index}.raw", counting(6), split_seconds=0.02)
    assert [(tmp_path / each).stat().st_size for each in names(tmp_path)] == [48, 48]


@pytest.mark.parametrize("suffix", [".sigmf-data", ".raw"])
@pytest.mark.parametrize("rows", [3, 8, 10, 13])
def test_losses_keep_their_place_across_files(name, tmp_path, suffix, rows):
    def send(writer):
        for lost in (0, 2, 0, 30, 1):
            writer.skip(lost)
            offset = writer.totals.rows + writer.totals.dropped_rows
            samples = np.arange(offset + 1, offset + 9, dtype="int16")
            samples[2:6] = 0
            writer.write(samples, missing_rows=4, metadata={"missing": [[2, 4]]})
        writer.skip(5)

    output = tmp_path / f"{{index}}{suffix}"
    record(name, output, send, metadata=RATE, split_seconds=rows / 1000)
    found = replay(name, output, format="ri16_le")
    for block in found.blocks:
        expected = np.arange(block.offset + 1, block.offset + block.rows + 1)
        for first, count in block.metadata.get("missing", []):
            expected[first : first + count] = 0
        assert block.array.ravel().tolist() == expected.tolist()
    assert np.count_nonzero(found.samples) == 20
    assert found.totals.rows + found.totals.dropped_rows == 78


def test_a_restarted_recorder_goes_on_and_the_join_is_marked(name, tmp_path):
    output = tmp_path / "{index}.sigmf-data"
    for _ in range(2):
        record(name, output, counting(2), metadata=RATE, split_bytes=16, overwrite=True)
    assert names(tmp_path, "*-data") == [f"{n:06d}.sigmf-data" for n in range(4)]
    marks = [block.metadata for block in replay(name, output).blocks]
    assert marks == [{}, {}, {"sender_restarted": True}, {}]


@pytest.mark.parametrize("stem", ["{index}", "{time}"])
@pytest.mark.parametrize("as_wildcard", [False, True])
def test_a_file_that_is_gone_is_noticed(name, tmp_path, caplog, stem, as_wildcard):
    output = tmp_path / f"{stem}.sigmf-data"
    record(name, output, counting(4), metadata=RATE, split_bytes=16)
    gone = tmp_path / names(tmp_path, "*-data")[1]
    gone.unlink()
    gone.with_suffix(".sigmf-meta").unlink()
    marks = [b.metadata for b in replay(name, tmp_path / "*" if as_wildcard else output).blocks]
    assert marks == [{}, {"sender_restarted": True}, {}]
    assert "is one gone" in caplog.text


def test_wildcards_count_as_people_do_and_other_samples_end_it(name, tmp_path):
    for n in (1, 2, 10):
        (tmp_path / f"part{n}.cu8").write_bytes(bytes([n, n]))
    (tmp_path / "part11.cu8").touch()
    assert replay(name, tmp_path / "part*").samples[:, 0, 0].tolist() == [1, 2, 10]
    (tmp_path / "part12.cs8").write_bytes(bytes(2))
    with pytest.raises(Failure, match="each kind by itself"):
        replay(name, tmp_path / "part*")
    assert len(replay(name, tmp_path / "part*.cu8").samples) == 3
    with pytest.raises(Failure, match="no file is named like"):
        replay(name, tmp_path / "other-{index}.cu8")


def test_the_oldest_go_across_restarts_and_only_its_own(name, tmp_path):
    output, limits = tmp_path / "{index}.raw", {"split_bytes": 16, "keep_bytes": 16 * 5}
    (tmp_path / "000000.raw").write_text("theirs")
    record(name, output, counting(4, timed=False), **limits)
    (tmp_path / "000002.raw").write_bytes(bytes(16))  # Theirs now, though just as long.
    os.utime(tmp_path / "000002.raw", (1, 1))
    record(name, output, counting(10, timed=False), **limits)
    assert names(tmp_path) == [f"{n:06d}.raw" for n in (0, 2, *range(10, 15))]


def test_a_damaged_or_forged_list_deletes_nothing_else(name, tmp_path):
    theirs = tmp_path / "thesis.raw"
    theirs.write_bytes(bytes(100))
    stamp = f"[[100, {theirs.stat().st_mtime_ns}], null]"
    lines = [f'{{"name": "thesis.raw", "finished": {stamp}}}', "[", '{"name": 3}', "\0" * 99]
    (tmp_path / ".{index}.raw.kept.jsonl").write_text("\n".join(lines))
    record(name, tmp_path / "{index}.raw", counting(5), split_bytes=16, keep_bytes=32)
    assert names(tmp_path) == ["000003.raw", "000004.raw", "thesis.raw"]


@pytest.mark.parametrize("replaced", [False, True])
def test_a_killed_recorders_last_file_is_deleted_in_turn(name, command, tmp_path, replaced):
    output, last = tmp_path / "{index}.sigmf-data", tmp_path / "000000.sigmf-data"
    limits = ["--output", output, "--split-bytes", 64, "--keep-bytes", 12_000]
    with ipcpipe.create(name, (8,), "int16", device="cpu") as writer:
        recorder = command("consume", name, "record", *limits)
        writer.wait_for_readers(1, PATIENCE)
        counting(2)(writer)
        wait_until(lambda: last.exists() and last.stat().st_size == 32)
        second = command("consume", name, "record", *limits).end()
        assert "another recorder" in second.complaint(1)
        recorder.signal(signal.SIGKILL)
        recorder.end()
    if replaced:
        last.write_bytes(bytes(32))
    record(name, output, counting(160), split_bytes=64, keep_bytes=12_000)
    assert last.exists() == last.with_suffix(".sigmf-meta").exists() == replaced
    assert replaced or 3000 < total_bytes(tmp_path) <= 12_000


@pytest.mark.parametrize(
    ("output", "options", "words"),
    [
        ("x.raw", {"split_bytes": 16}, r"x-\{index\}.raw"),
        ("{index}.raw", {"keep_bytes": 16}, "--split-seconds"),
        ("{time}/x.raw", {}, "folder"),
        ("{index}.raw", {"split_bytes": 1}, "Give 2 or more"),
        ("{index}.raw", {"split_bytes": 16, "keep_bytes": 15}, "less than one file"),
    ],
)
def test_bad_usage(name, tmp_path, output, options, words):
    with pytest.raises(BadUsage, match=words):
        record(name, tmp_path / output, counting(1), **options)
    assert not list(tmp_path.iterdir())


def test_a_time_is_not_invented_for_a_name(name, command, tmp_path):
    source, output = tmp_path / "in.cu8", tmp_path / "out" / "{time}.sigmf-data"
    source.write_bytes(bytes(range(8)))
    output.parent.mkdir()
    for remedy in ([], ["--start-time", "2024-05-06T07:08:09Z"]):
        producer = command("produce", name, "--source", source, "--device", "cpu", *remedy)
        ended = command("consume", name, "record", "--output", output).end()
        producer.end()
        assert remedy or ("--start-time" in ended.complaint(1) and not names(output.parent))
    made = output.with_name("20240506T070809.000000Z.sigmf-data")
    assert made.read_bytes() == source.read_bytes()


def test_each_file_and_its_folder_are_synced(name, tmp_path, monkeypatch):
    synced, fsync = set(), os.fsync

    def noting(fd):
        synced.add(os.path.basename(os.readlink(f"/proc/self/fd/{fd}")))
        fsync(fd)

    monkeypatch.setattr(os, "fsync", noting)
    record(name, tmp_path / "{index}.raw", counting(5), split_bytes=16)
    assert tmp_path.name in synced
    assert all(f"{n:06d}.raw" in synced for n in range(5))


@pytest.mark.parametrize("suffix", ["sigmf-data", "npy"])
@pytest.mark.parametrize("rate", [1e6, None])
def test_the_files_are_the_same_however_the_blocks_are_batched(name, tmp_path, suffix, rate):
    rng, metadata = random.Random(5), {"sample_rate": rate} if rate else {}
    with ipcpipe.create(name, (8,), "int16", slots=256, metadata=metadata, device="cpu") as writer:
        readers = {batch: ipcpipe.attach(name, batch=batch) for batch in (1, 7, 256)}
        time_ns = 10**18
        for number in range(250):
            if rng.random() < 0.03:
                writer.skip(5)
            time_ns += 8000 + rng.choices([0, 10**9], [30, 1])[0]
            notes = rng.choices([None, {"frequency": number}, {"mark": number}], [20, 1, 1])[0]
            rows, missing = rng.choices([(8, 0), (8, 2), (3, 0), (0, 0)], [30, 1, 1, 1])[0]
            samples = np.full(rows, number, "int16")
            writer.write(samples, time_ns=time_ns, metadata=notes, missing_rows=missing)
    found = []
    for batch, reader in readers.items():
        (folder := tmp_path / str(batch)).mkdir()
        stage = Record(folder / f"{{time}}.{suffix}", split_bytes=300)
        with reader:
            drive(stage, reader)
        found.append({path.name: path.read_bytes() for path in folder.iterdir()})
    assert len(found[0]) > 10
    assert found[0] == found[1] == found[2]
