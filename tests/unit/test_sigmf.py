"""SigMF metadata that is faulty or fuzzed."""

import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ipcpipe_services.outcome import Failure
from tests.support.replay import replay

VALUES = np.arange(-60, 60, dtype="<i2") * 257
SAMPLES = VALUES.tobytes()


@pytest.fixture
def read(name, tmp_path):
    def run(filename, content, **options):
        (tmp_path / filename).write_bytes(content)
        return replay(name, tmp_path / filename, **options)

    return run


def test_sigmf_that_ends_before_an_annotation_is_not_silent(read, tmp_path, caplog):
    annotations = [{"core:sample_start": 100, "core:sample_count": 21}]
    meta = {"global": {"core:datatype": "ri16_le"}, "annotations": annotations}
    (tmp_path / "x.sigmf-meta").write_text(json.dumps(meta))
    assert read("x.sigmf-data", SAMPLES).totals.rows == 120
    assert "ends before an annotation" in caplog.text


fuzz = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 130) | st.floats() | st.text(max_size=4)
    | st.sampled_from([2**63, 10**400, 1e-300, "..", "0001-01-01T00:00+23:00", "zero-filled"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)  # fmt: skip


def assert_read_or_refused(read, filename, content):
    try:
        found = read(filename, content, rows=64, slots=16)
    except Failure as failure:
        lines = str(failure).split("\n")
        assert len(lines) == 1
    else:
        assert all(0 <= block.missing_rows <= block.rows for block in found.blocks)


@fuzz
@given(data=st.data())
def test_fuzzed_sigmf_raises_only_failure(read, tmp_path, data):
    header = {"core:datatype": "ri16_le", "core:sample_rate": 2, "ipcpipe:rows": 120}
    header |= dict.fromkeys(["core:dataset", "core:offset", "core:sha512", "core:num_channels"])
    header |= {"core:trailing_bytes": 0, "ipcpipe:metadata": {"gain": 1}}
    first = {"core:datetime": "2020-01-01T00:00:00Z", "core:frequency": 1, "core:header_bytes": 0}
    first["ipcpipe:dropped_rows"] = 3
    second = {"core:sample_start": 100, "core:global_index": 200}
    exact = {"core:sample_start": 5, "core:sample_count": 5, "core:label": "zero-filled"}
    counted = exact | {"core:sample_start": 50, "core:label": "partly zero-filled"}
    counted["ipcpipe:missing_rows"] = 2
    meta = {"global": header, "captures": [first, second], "annotations": [exact, counted]}
    parts = [header, header["ipcpipe:metadata"], first, second, exact, counted, meta]
    places = [(part, key) for part in parts for key in part]
    for number in data.draw(st.lists(st.integers(0, len(places) - 1), min_size=1, max_size=2)):
        part, key = places[number]
        part[key] = data.draw(JSON)
    (tmp_path / "x.sigmf-data").write_bytes(SAMPLES)
    assert_read_or_refused(read, "x.sigmf-meta", json.dumps(meta).encode())
