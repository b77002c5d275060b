""".npy, DADA and SigMF files, clean, as users save them, faulty and fuzzed."""

import io
import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ipcpipe_services.outcome import Failure
from ipcpipe_services.timestamps import parse_time
from tests.support.replay import replay

VALUES = np.arange(-60, 60, dtype="<i2") * 257
SAMPLES = VALUES.tobytes()


@pytest.fixture
def read(name, tmp_path):
    def run(filename, content, format=None, **options):
        (tmp_path / filename).write_bytes(content)
        asked = format
        return replay(name, tmp_path / filename, format=asked, **options)

    return run


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def dada(edit=str, data=SAMPLES, **changes):
    keys = dict(HDR_SIZE=512, NBIT=16, NDIM=2, NPOL=2, TSAMP=0.5, FREQ=1420.4, OBS_OFFSET=80)
    keys |= {"UTC_START": "2020-01-02-03:04:05.5", "FILE_SIZE": len(SAMPLES), **changes}
    text = "".join(f"{key} {value}\n" for key, value in keys.items() if value is not None)
    return edit(text).encode().ljust(512, b"\0") + data


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("dtype", "shape", "datatype"),
    [
        ("<i2", (120,), "ri16_le"),
        (">f4", (40, 3), "rf32_be"),
        (">c8", (60, 2), "cf32_be"),
        ("u1", (20, 3, 2), "cu8"),
    ],
)
def test_npy_arrays(read, dtype, shape, datatype, order):
    values = VALUES * (1 + 2j) if "c" in dtype else VALUES
    array = values.reshape(shape).astype(dtype, order)
    found = read("X.NPY", npy(array, (3, 0) if order == "F" else None), sample_rate=5)
    assert (found.metadata["datatype"], found.metadata["sample_rate"]) == (datatype, 5)
    np.testing.assert_array_equal(found.samples.reshape(shape), array)


@pytest.mark.parametrize("order", "CF")
def test_two_columns_are_not_silently_taken_for_channels_or_for_iq(read, caplog, order):
    pairs = VALUES.reshape(-1, 2).astype("<f4", order)
    assert read("x.npy", npy(pairs)).metadata["channels"] == 2
    assert "give --format cf32_le" in caplog.text
    found = read("x.npy", npy(pairs), "cf32_le").samples
    np.testing.assert_array_equal(found[:, 0], pairs[:, 0] + 1j * pairs[:, 1])


@pytest.mark.parametrize(
    "edit",
    [
        str,
        str.lower,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "# NBIT 4\nOBSERVER Zoë\n\n" + text.replace("\n", "\t# why\n  "),
        lambda text: text + "NPOL 2\nNCHAN unset\n",
    ],
)
def test_dada_as_users_save_it(read, edit):
    found = read("x.DADA", dada(edit))
    assert found.samples.tobytes() == SAMPLES
    expected = {"datatype": "ci16_le", "channels": 2, "sample_rate": 2e6, "frequency": 1420.4e6}
    assert found.metadata == expected
    assert found.blocks[0].time_ns == parse_time("2020-01-02T03:04:05.500005")


def test_dada_with_only_an_mjd_and_a_format_from_the_user(read):
    found = read("x.dada", dada(UTC_START=None, MJD_START=40587.5, NBIT=32, NDIM=1), "rf32_le")
    assert (found.samples.dtype, found.blocks[0].time_ns) == ("f4", 43200 * 10**9 + 5000)


FAULTS = [
    ("npy", npy(VALUES) * 2, "after its array"),
    ("npy", npy(VALUES.astype("i8")), "int64.*astype"),
    ("npy", npy(np.array([None])), "object.*astype"),
    ("npy", npy(VALUES.reshape(2, 3, 20)), "has the shape"),
    ("npy", SAMPLES, "not a .npy file"),
    ("dada", dada(data=SAMPLES[:-8]), "truncated, or the last"),
    ("dada", dada(data=SAMPLES * 2), "joined"),
    ("dada", dada(data=SAMPLES[:-1], FILE_SIZE=None), "last whole row"),
    ("dada", dada(lambda text: text + "nbit 8\n"), "NBIT is both"),
    ("dada", dada(NDIM=None), "has no NDIM"),
    ("dada", dada(NBIT=2), "Unpack"),
    ("dada", dada(NBIT=32), "floats or integers"),
    ("dada", dada(ORDER="FT"), "time is outermost"),
    ("dada", dada(TSAMP="0,5"), "TSAMP must be a number"),
    ("dada", dada(UTC_START="noon"), "UTC_START must be"),
    ("dada", dada(TSAMP="1e30"), "not between 1678 and 2262"),
]


@pytest.mark.parametrize(("suffix", "content", "words"), FAULTS, ids=[f[2] for f in FAULTS])
def test_a_faulty_file_is_refused_with_its_cause(read, suffix, content, words):
    with pytest.raises(Failure, match=words):
        read(f"x.{suffix}", content)


CLEAN = {"x.npy": npy(VALUES.reshape(-1, 3)), "x.dada": dada()}


@pytest.mark.parametrize("filename", CLEAN)
def test_a_file_cut_at_any_byte_is_refused(read, filename):
    for length in range(len(CLEAN[filename])):
        with pytest.raises(Failure, match=r"truncated|does not start as"):
            read(filename, CLEAN[filename][:length])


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
WORDS = [b"-1", b"0", b"9" * 25, b"e99", b"\xff" * 4, bytes(4), b"data", b"ds64", b"True", b"\n"]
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


@pytest.mark.parametrize("filename", CLEAN)
@fuzz
@given(data=st.data())
def test_fuzzed_headers_raise_only_failure(read, filename, data):
    content = bytearray(CLEAN[filename])
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, 130))
        new = data.draw(st.binary(max_size=4) | st.sampled_from(WORDS))
        content[at : at + data.draw(st.sampled_from([len(new), len(new), 0, 1]))] = new
    assert_read_or_refused(read, filename, content)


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
