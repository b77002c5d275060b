"""`consume ... record`, judged by the sigmf package and by replaying what it wrote."""

import json
import resource
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import ipcpipe
from ipcpipe_services.formats.sigmf import meta_file, writing
from ipcpipe_services.outcome import Failure
from ipcpipe_services.stages.record import Record
from tests.support.commands import PATIENCE
from tests.support.recording import drive, judged
from tests.support.replay import replay
from tests.support.rings import wait_until

pytestmark = pytest.mark.filterwarnings("error")
START = 1_700_000_000_123_456_789
STORED = Path(__file__).with_name("stored") / "first.sigmf-data"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "x.sigmf-data"


@pytest.fixture
def ring(name, cleanup):
    def make(shape=(8, 3), dtype="int16", device="cpu", slots=16, **metadata):
        writer = ipcpipe.create(name, shape, dtype, slots=slots, metadata=metadata, device=device)
        cleanup.callback(writer.abort)
        return writer

    return make


@pytest.fixture
def recorder(name, command, output):
    def start(writer, *arguments, **options):
        started = command("consume", name, "record", "--output", output, *arguments, **options)
        writer.wait_for_readers(1, PATIENCE)
        return started

    return start


@pytest.fixture
def record_here(name, output):
    """For streams that fit in the ring: `send` fills it, and this process then records it."""

    def run(writer, send):
        stage = Record(output)
        with ipcpipe.attach(name, batch=4) as reader:
            send(writer)
            writer.close()
            drive(stage, reader)
        return judged(output)

    return run


def captures_of(opened):
    return [(c["core:sample_start"], c["core:global_index"]) for c in opened.get_captures()]


def ones(writer):
    return np.ones(writer.shape, writer.dtype)


EVENTFUL_METADATA = {"datatype": "ci16_be", "channels": 1, "sample_rate": 1000, "frequency": 1e6}
EVENTFUL = [  # Offset, rows, missing rows and metadata. A drop comes first, and another last.
    (2, 8, 3, {"frequency": 1e6, "missing": [[0, 1], [6, 2]]}),
    (10, 5, 0, {"frequency": 1e6}),
    (20, 8, 4, {"frequency": 1e6}),
    (28, 8, 0, {"frequency": 2e6}),
]


def eventful_rows(offset, rows):
    return np.arange(2 * offset, 2 * (offset + rows), dtype="int16").reshape(rows, 1, 2)


def send_eventful(writer):
    for offset, rows, missing, metadata in EVENTFUL:
        writer.skip(offset - writer.totals.rows - writer.totals.dropped_rows)
        details = dict(missing_rows=missing, time_ns=START + offset * 10**6, metadata=metadata)
        writer.write(eventful_rows(offset, rows), **details)
    writer.skip(9)


def assert_eventful(found):
    assert found.metadata == EVENTFUL_METADATA | {"antenna": "dish"}
    assert [(b.offset, b.rows, b.missing_rows, b.metadata) for b in found.blocks] == EVENTFUL
    for block in found.blocks:
        assert block.time_ns == START + block.offset * 10**6
        np.testing.assert_array_equal(block.array, eventful_rows(block.offset, block.rows))
    assert found.totals.dropped_rows == 2 + 5 + 9


def test_record_then_replay_gives_the_same_stream(name, device, ring, recorder, output):
    writer = ring((8, 1, 2), device=device, antenna="dish", **EVENTFUL_METADATA)
    recording = recorder(writer)
    send_eventful(writer)
    writer.close()
    assert recording.end().succeeded()["device"] == "cpu"
    assert captures_of(judged(output)) == [(0, 2), (13, 20), (21, 28), (29, 45)]
    assert output.read_bytes()[:4] == b"\0\4\0\5"
    assert len(list(output.parent.iterdir())) == 2
    assert_eventful(replay(name, output, rows=8))


def test_a_stored_recording_still_opens(name):
    assert_eventful(replay(name, STORED, rows=8))


def test_a_recording_can_be_recorded_over_itself(name, command, output):
    for suffix in (".sigmf-data", ".sigmf-meta"):
        output.with_suffix(suffix).write_bytes(STORED.with_suffix(suffix).read_bytes())
    producer = command("produce", name, "--source", output, "--device", "cpu", "--block-bytes", 32)
    command("consume", name, "record", "--output", output, "--overwrite").end().succeeded()
    producer.end().succeeded()
    assert output.read_bytes() == STORED.read_bytes()
    assert_eventful(replay(name, output, rows=8))


@pytest.mark.parametrize("rows", [7, 1000, 5000])
def test_zero_fills_survive_any_block_size(name, ring, record_here, output, rows):
    pairs = [[4 * n, 3] for n in range(150)]

    def send(writer):
        for metadata in ({"missing": pairs}, {"missing": pairs}, {"missing": "?"}):
            writer.write(ones(writer), missing_rows=450, metadata=metadata)

    record_here(ring((600,)), send)
    found = replay(name, output, rows=rows, slots=512)
    placed = [(b.offset, b.metadata.get("missing", [])) for b in found.blocks]
    marked = [at + first + n for at, some in placed for first, count in some for n in range(count)]
    assert marked == [row for row in range(1200) if row % 4 < 3]
    assert max(len(some) for _, some in placed) <= 150
    assert found.totals.missing_rows == 3 * 450


@pytest.mark.parametrize(
    ("shape", "dtype", "datatype", "channels"),
    [((4,), "uint8", "ru8", 1), ((4, 2), "complex64", "cf32_le", 2), ((4, 3, 2), "int8", "ci8", 3)],
)
def test_a_library_ring_needs_no_metadata(ring, record_here, shape, dtype, datatype, channels):
    opened = record_here(ring(shape, dtype), lambda writer: writer.write(ones(writer)))
    assert opened.get_global_field("core:datatype") == datatype
    assert (opened.num_channels, opened.sample_count) == (channels, 4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dtype": "int64"}, "SigMF cannot"),
        ({"dtype": "float16"}, "SigMF cannot"),
        ({"dtype": "bool"}, "SigMF cannot"),
        ({"datatype": "ci16_le"}, "does not describe"),
        ({"sample_rate": 1e13}, "up to 1e"),
    ],
)
def test_what_sigmf_cannot_hold_is_refused(ring, record_here, tmp_path, options, words):
    with pytest.raises(Failure, match=words):
        record_here(ring(**options), lambda writer: writer.write(ones(writer)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [["--device", "cuda"], ["--nfft", 8], ["--keep-bytes", 8]])
def test_bad_usage(name, command, output, options):
    ended = command("consume", name, "record", "--output", output, *options).end()
    assert options[0] in ended.complaint(2)


def test_a_restart_starts_a_capture_and_other_samples_end_the_recording(ring, recorder, output):
    recording = None
    for rate in (1, 1, 2):
        writer = ring(sample_rate=rate)
        recording = recording or recorder(writer, "--reconnect")
        writer.wait_for_readers(1, PATIENCE)
        writer.write(ones(writer))
        writer.skip(3)
        writer.close()
    assert "another file" in recording.end().complaint(1)
    assert captures_of(judged(output)) == [(0, 0), (8, 11)]


def test_a_lossy_recorder_keeps_the_place_of_what_it_got(name, ring, output):
    writer, stage = ring(slots=2), Record(output)
    with ipcpipe.attach(name, lossy=True) as reader:
        for _ in range(10):
            writer.write(ones(writer))
        writer.close()
        drive(stage, reader)
    assert captures_of(judged(output)) == [(0, 72)]


@pytest.mark.parametrize("suffix", [".sigmf-data", ".sigmf-meta"])
def test_neither_file_is_overwritten_unasked(name, command, ring, recorder, output, suffix):
    writer = ring()
    early = recorder(writer)
    theirs = output.with_suffix(suffix)
    theirs.write_text("theirs")
    late = command("consume", name, "record", "--output", output)
    writer.write(ones(writer))
    assert all("--overwrite" in each.end().complaint(1) for each in (early, late))
    assert (list(output.parent.iterdir()), theirs.read_text()) == ([theirs], "theirs")


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_one_of_two_racing_recorders_wins(ring, recorder, output, options):
    writer = ring()
    both = [recorder(writer, *options) for _ in range(2)]
    writer.wait_for_readers(2, PATIENCE)
    writer.write(ones(writer))
    wait_until(lambda: any(each.process.poll() is not None for each in both))
    writer.close()
    assert sorted(each.end().status for each in both) == [0, 1]
    assert judged(output).sample_count == 8


def send_gappy(writer, blocks):
    for _ in range(blocks):
        writer.write(ones(writer), PATIENCE, missing_rows=900, metadata={"missing": [[50, 900]]})
        writer.skip(10)


def assert_gappy(name, output):
    """Returns how many rows it has."""
    found = replay(name, output, rows=1000, slots=1024)
    assert (found.samples == 1).all()
    assert [block.offset for block in found.blocks] == [1010 * n for n in range(len(found.blocks))]
    assert all(b.missing_rows == np.clip(b.rows - 50, 0, 900) for b in found.blocks)
    marks = captures_of(judged(output))[: len(found.blocks)]
    assert marks == [(1000 * n, 1010 * n) for n in range(len(found.blocks))]
    return found.totals.rows


@pytest.mark.parametrize("blocks", [20, 130, 300])
def test_what_was_written_opens_after_a_kill(name, ring, recorder, output, blocks):
    writer = ring((1000, 3))
    recording = recorder(writer)
    send_gappy(writer, blocks)  # It returns while the recorder is still at work.
    recording.signal(signal.SIGKILL)
    assert recording.end().status == -signal.SIGKILL
    writer.close()
    with warnings.catch_warnings():  # A mark would lose to the module's own.
        # An annotation is written before its rows, and the kill may come between the two.
        warnings.filterwarnings("ignore", "Data source ends before the final annotation")
        assert assert_gappy(name, output) >= (blocks - writer.slots) * 1000


def test_an_unfinished_block_is_left_out_and_a_cut_recording_refused(name, output, caplog):
    output.with_suffix(".sigmf-meta").write_bytes(STORED.with_suffix(".sigmf-meta").read_bytes())
    output.write_bytes(STORED.read_bytes() + bytes(5))
    assert_eventful(replay(name, output, rows=8))
    assert "leaving out the last 5 bytes" in caplog.text
    output.write_bytes(STORED.read_bytes()[:-4])
    with pytest.raises(Failure, match="truncated"):
        replay(name, output)


@pytest.mark.parametrize("limit", [5900, 100_001])
def test_what_was_written_opens_at_a_size_limit(name, ring, recorder, output, limit):
    writer = ring((1000, 3))
    recording = recorder(writer)
    resource.prlimit(recording.process.pid, resource.RLIMIT_FSIZE, (limit, limit))
    send_gappy(writer, 30)
    writer.close()
    assert f"first {limit // 6:,} rows are kept" in recording.end().complaint(1)
    assert assert_gappy(name, output) == limit // 6


@pytest.mark.parametrize("size", ["64k", "100k"])  # Full as the metadata grows, and as the data do.
def test_what_was_written_opens_on_a_full_disk(name, ring, tmp_path, output, size):
    disk, private = tmp_path / "disk", ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    disk.mkdir()
    mount = f"mount -t tmpfs -o size={size} tmpfs disk"
    if subprocess.run([*private, mount], cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("it cannot mount a tmpfs of its own")
    record = f'"$0" -m ipcpipe consume {name} record --timeout 60 --output disk/{output.name}'
    script = [f"{mount} && {record}; cp -a disk/. .", sys.executable]
    writer = ring((1000, 3))
    with subprocess.Popen([*private, *script], cwd=tmp_path, stderr=subprocess.PIPE) as recording:
        with writer:
            writer.wait_for_readers(1, PATIENCE)
            send_gappy(writer, 30)
        assert b"No space left" in recording.communicate(timeout=PATIENCE)[1]
    assert assert_gappy(name, output) >= 8000
    assert len(list(tmp_path.iterdir())) == 3


def test_marking_drops_costs_in_proportion_to_their_number(tmp_path):
    def written():
        return int(Path("/proc/thread-self/io").read_text().split()[3])

    meta, before = meta_file.MetaFile(tmp_path / "x", {"core:datatype": "cu8"}), written()
    for row in range(20_000):
        meta.add("captures", [json.dumps({"core:sample_start": row})])
    assert written() - before < 20_000 * 2000
    assert len(json.loads((tmp_path / "x").read_text())["captures"]) == 20_000
    meta.close()


def test_too_many_marks_are_first_counted_and_then_start_a_file(
    name, ring, record_here, output, monkeypatch
):
    monkeypatch.setattr(writing, "_MAX_EXACT_ANNOTATIONS", 5)
    monkeypatch.setattr(writing, "_MAX_MARKS", 10)
    record_here(ring((1000, 3)), lambda writer: send_gappy(writer, 12))
    assert captures_of(judged(output.with_stem("x.1"))) == [
        (0, 10100),
        (1000, 11110),
        (2000, 12120),
    ]
    assert assert_gappy(name, output) == 10_000
    assert judged(output).get_annotations()[5]["core:label"] == "partly zero-filled"
