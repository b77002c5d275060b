import hashlib
import json
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ipcpipe
from ipcpipe_services import pattern
from ipcpipe_services.options import Options
from ipcpipe_services.outcome import Failure
from ipcpipe_services.sources import open_source
from ipcpipe_services.sources.paced_writer import PacedWriter
from ipcpipe_services.stopping import Stop

SAMPLES = np.arange(10, dtype="<i2").tobytes()


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 2**50), st.integers(0, 40) | st.just(300_001))
def test_the_pattern_is_one_stream_however_it_is_cut(position, size):
    found = np.zeros(size, np.uint8)
    pattern.fill(found, position)
    words = np.arange(size // 8 + 2, dtype="<u8") + np.uint64(position // 8 + 1)
    expected = (words * np.uint64(pattern.STEP)).view(np.uint8)[position % 8 :][:size]
    np.testing.assert_array_equal(found, expected)


@pytest.fixture
def replay(name, tmp_path):
    def run(header=(), captures=(), data=SAMPLES, encoding="utf-8", stem="x.sigmf"):
        meta = {"global": {"core:datatype": "ri16_le", **dict(header)}, "captures": captures}
        (tmp_path / f"{stem}-meta").write_text(json.dumps(meta), encoding)
        (tmp_path / "x.sigmf-data").write_bytes(data)
        with (
            closing(open_source(str(tmp_path / f"{stem}-meta"), Options())) as source,
            ipcpipe.create(name, (4, 1), "int16", device="cpu") as writer,
            ipcpipe.attach(name) as reader,
        ):
            source.run(PacedWriter(writer, Stop(), None, None))
            writer.close()
            return [(b.offset, b.array[:, 0].tolist(), b.time_ns, b.metadata) for b in reader]

    return run


def test_sigmf_captures_give_times_gaps_and_frequencies(replay):
    captures = [
        {"core:datetime": "1970-01-01T00:00:01.000000005Z", "core:header_bytes": 3},
        {
            "core:sample_start": 6,
            "core:global_index": 50,
            "core:frequency": 1e9,
            "core:datetime": "1970-01-01T01:00:00+01:00",
        },
    ]
    header = {"core:sample_rate": 2, "core:trailing_bytes": 1}
    assert replay(header, captures, b"abc" + SAMPLES + b"z") == [
        (0, [0, 1, 2, 3], 1_000_000_005, {}),
        (4, [4, 5], 3_000_000_005, {}),
        (50, [6, 7, 8, 9], 0, {"frequency": 1e9}),
    ]


@pytest.mark.parametrize(
    "saved", [{"encoding": "utf-8-sig"}, {"encoding": "utf-16"}, {"stem": "X.SIGMF"}]
)
def test_sigmf_as_other_tools_save_it(replay, saved):
    assert [value for block in replay(**saved) for value in block[1]] == list(range(10))


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"data": SAMPLES[:-1]}, "1 bytes after its last whole row"),
        ({"captures": [{}, {"core:sample_start": 11}]}, "is truncated"),
        ({"header": {"core:sha512": hashlib.sha512(b"").hexdigest()}}, "does not match"),
        ({"header": {"core:datatype": "ri16"}}, "not a SigMF datatype"),
        ({"header": {"core:num_channels": 0}}, "core:num_channels must be"),
        ({"header": {"core:sample_rate": "fast"}}, "must be a number"),
        ({"captures": [{"core:datetime": "noon"}]}, "not valid SigMF"),
        ({"header": {"ipcpipe:metadata": {"gain": float("inf")}}}, "not valid SigMF"),
        ({"header": {"core:sample_rate": 10**400}}, "not valid SigMF"),
        ({"captures": [7]}, "not valid SigMF"),
    ],
)
def test_a_faulty_sigmf_recording_is_never_read_short(replay, fault, words):
    with pytest.raises(Failure, match=words):
        replay(**fault)
