"""What `record` says of times and of users' block metadata."""

import json
import time
from pathlib import Path

import numpy as np
import pytest

from ipcpipe_services.formats.sigmf import writing
from ipcpipe_services.timestamps import parse_time
from tests.support.recording import judged, record
from tests.support.replay import replay

pytestmark = pytest.mark.filterwarnings("error")
START, MS, HOUR = 1_700_000_000_123_456_789, 10**6, 3600 * 10**9
ROWS = np.arange(8, dtype="int16")
RATE = {"sample_rate": 8000}  # A block lasts 1 ms.
STORED = Path(__file__).with_name("stored") / "marked.sigmf-data"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "x.sigmf-data"


@pytest.fixture
def captures(name, output):
    """Each capture's block and time, for blocks with these times."""

    def run(times, metadata=RATE):
        def send(writer):
            for time_ns in times:
                writer.write(ROWS, time_ns=time_ns)

        record(name, output, send, metadata=metadata, overwrite=True)
        found = judged(output).get_captures()
        return [
            (
                c["core:sample_start"] // 8,
                parse_time(c["core:datetime"]) if "core:datetime" in c else None,
            )
            for c in found
        ]

    return run


def steady(count, start=START):
    return [start + n * MS for n in range(count)]


def test_a_publish_time_dates_only_a_live_ring(name, captures, output):
    assert captures([None] * 3) == [(0, None)]
    assert not any(block.time_known for block in replay(name, output).blocks)
    before = time.time_ns()
    ((_, stamp),) = captures([None] * 3, RATE | {"live": True, "time_jitter": 1})
    assert before <= stamp <= time.time_ns()
    assert not {"live", "time_jitter"} & replay(name, output).metadata.keys()


@pytest.mark.parametrize("at", [2, 7, 30])
@pytest.mark.parametrize("jump", [2 * HOUR, -2 * HOUR, MS, -MS])
def test_a_jump_in_exact_times_starts_a_capture(captures, at, jump):
    times = [t + jump * (n >= at) for n, t in enumerate(steady(40))]
    assert captures(times) == [(0, START), (at, times[at])]


def test_a_bad_first_time_dates_only_its_own_block(captures):
    assert captures([0, *steady(30)]) == [(0, 0), (1, START)]


def test_a_time_that_comes_late_dates_only_what_follows(captures):
    assert captures([None, None, START, None, START + 2 * MS]) == [(0, None), (2, START)]


@pytest.mark.parametrize(("wobble", "stated"), [(5 * MS, {}), (200 * MS, {"time_jitter": 0.5})])
def test_jitter_is_no_jump(captures, wobble, stated):
    errors = np.random.default_rng(1).integers(-wobble, wobble, 200).tolist()
    times = [
        t + error + 2000 * MS * (n >= 150)
        for n, (t, error) in enumerate(zip(steady(200), errors, strict=True))
    ]
    assert captures(times, RATE | stated) == [(0, times[0]), (150, times[150])]


@pytest.mark.parametrize("suffix", [".sigmf-data", ".raw"])
def test_a_clock_that_drifts_is_followed_within_one_file(name, tmp_path, suffix):
    times = [START + n * (MS + MS // 10) for n in range(100)]

    def send(writer):
        for time_ns in times:
            writer.write(ROWS, time_ns=time_ns)

    output, metadata = tmp_path / f"x{suffix}", RATE | {"time_jitter": 0.002}
    assert record(name, output, send, metadata=metadata) == {"files": 1}
    blocks = replay(name, output, rows=8, format="ri16_le", sample_rate=8000).blocks
    errors = [abs(b.time_ns - t) for b, t in zip(blocks, times, strict=True) if b.time_known]
    assert len(errors) >= 5
    assert max(errors) <= 2 * MS


def test_a_live_senders_first_pause_starts_a_new_file(name, tmp_path):
    def send(writer):
        writer.write(ROWS)
        writer.write(ROWS, time_ns=time.time_ns() + HOUR, metadata={"after_pause": True})

    assert record(name, tmp_path / "x.wav", send, metadata=RATE | {"live": True}) == {"files": 2}
    assert replay(name, tmp_path / "x.1.wav").blocks[0].metadata == {"sender_restarted": True}


def test_with_no_rate_a_pause_is_still_marked(captures):
    times = steady(10) + steady(10, START + HOUR)
    assert captures(times, {}) == [(0, START), (10, START + HOUR)]


MARKED = [  # Rows, time and metadata.
    (0, None, {"note": "before the first row"}),
    (8, START, {"gain": 3, "who": "Zoë \x1b[31m"}),
    (8, START + MS, {}),
    (0, None, {"event": [1, {"deep": None}]}),
    (5, START + HOUR, {"sender_restarted": True, "gain": 4}),
    (8, None, {"sender_restarted": True}),
]


def send_marked(writer):
    for rows, time_ns, metadata in MARKED:
        writer.write(ROWS[:rows], time_ns=time_ns, metadata=metadata)


def assert_marked(found):
    seen = [(b.rows, b.time_ns if b.time_known else None, b.metadata) for b in found.blocks]
    assert seen == MARKED
    assert found.samples.ravel().tolist() == [n for rows, *_ in MARKED for n in range(rows)]


def test_restarts_and_block_metadata_come_back(name, output):
    record(name, output, send_marked, metadata=RATE)
    assert [c["core:sample_start"] for c in judged(output).get_captures()] == [0, 16, 21]
    assert_marked(replay(name, output, rows=8))


def test_a_stored_recording_with_block_metadata_still_opens(name):
    assert_marked(replay(name, STORED, rows=8))


def test_no_amount_of_block_metadata_ends_a_recording(name, output, monkeypatch):
    monkeypatch.setattr(writing, "_MAX_BLOCK_METADATA_BYTES", 20_000)
    notes = [{"n": n, "text": "é" * (2000 if n % 7 == 0 else 50)} for n in range(200)]

    def send(writer):
        for metadata in notes:
            writer.write(ROWS, metadata=metadata)

    assert record(name, output, send) == {"files": 1}
    assert 0 < len(judged(output).get_annotations()) < 200
    assert [block.metadata for block in replay(name, output, rows=8).blocks] == notes


def test_a_format_with_no_marks_gets_zeros_new_files_and_a_list(name, tmp_path):
    def send(writer):
        writer.write(ROWS, metadata={"gain": 3})
        writer.skip(4)
        writer.write(ROWS)
        writer.write(ROWS, metadata={"sender_restarted": True})
        writer.skip(2)

    assert record(name, tmp_path / "x.raw", send) == {"files": 2}
    assert np.fromfile(tmp_path / "x.raw", "int16").tolist() == [*ROWS, 0, 0, 0, 0, *ROWS]
    listed = (tmp_path / "x.raw.marks.jsonl").read_text().splitlines()
    assert list(map(json.loads, listed)) == [
        {"row": 0, "rows": 8, "metadata": {"gain": 3}},
        {"row": 8, "rows": 4, "missing_rows": 4},
    ]
    found = replay(name, tmp_path / "x*", rows=8, format="ri16_le")
    assert [(b.rows, b.missing_rows, b.metadata) for b in found.blocks] == [
        (8, 0, {"gain": 3}),
        (4, 4, {"missing": [[0, 4]]}),
        (8, 0, {}),
        (8, 0, {"sender_restarted": True}),
    ]
    assert found.totals.dropped_rows == 2
