"""Reading and writing .npy files, judged by NumPy."""

import io

import numpy as np
import pytest
from numpy.lib.recfunctions import structured_to_unstructured

from ipcpipe_services.formats import columns
from ipcpipe_services.outcome import Failure
from tests.support.fuzz import capped, file_reader, fuzz
from tests.support.recording import record
from tests.support.replay import replay

VALUES = np.arange(-60, 60, dtype="<i2") * 257


@pytest.fixture
def read(name, tmp_path):
    def run(content, filename="x.npy", **options):
        (tmp_path / filename).write_bytes(content)
        return replay(name, tmp_path / filename, **options)

    return run


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("dtype", "shape", "datatype", "row"),
    [
        ("<i2", (120,), "ri16_le", (1,)),
        (">f4", (40, 3), "rf32_be", (3,)),
        (">c8", (60, 2), "cf32_be", (2,)),
        ("u1", (20, 3, 2), "cu8", (3, 2)),
        ("u1", (2, 4, 5, 3), "ru8", (4, 5, 3)),
        ("c16", (20, 3, 2), "cf64_le", (3, 2)),
        (">i8", (20, 3, 2), None, (3, 2)),
        ("f2", (40, 3), None, (3,)),
        ("bool", (120,), None, (1,)),
    ],
)
def test_arrays(read, dtype, shape, datatype, row, order):
    values = VALUES * (1 + 2j) if "c" in dtype else VALUES
    array = values.reshape(shape).astype(dtype, order)
    found = read(npy(array, (3, 0) if order == "F" else None), "X.NPY", sample_rate=5)
    assert (found.metadata.get("datatype"), found.metadata["sample_rate"]) == (datatype, 5)
    assert (found.samples.shape[1:], found.samples.dtype) == (row, array.dtype.newbyteorder("="))
    np.testing.assert_array_equal(found.samples.reshape(shape), array)


def test_fortran_order_beyond_one_tile(name, tmp_path):
    array = np.arange(columns._LARGEST_TILE_BYTES // 4 + 2, dtype="u4").reshape(-1, 3, order="F")
    np.save(tmp_path / "x.npy", array)
    assert np.array_equal(replay(name, tmp_path / "x.npy", rows=500_000, slots=4).samples, array)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(60, 2), (5, 4, 3, 2)])
def test_a_last_axis_of_two_is_not_silently_taken_for_iq_or_not(read, caplog, order, shape):
    pairs = VALUES.reshape(shape).astype("<f4", order)
    np.testing.assert_array_equal(read(npy(pairs)).samples, pairs)
    assert "give --format cf32_le" in caplog.text
    found = read(npy(pairs), format="cf32_le").samples
    np.testing.assert_array_equal(found.squeeze(), pairs[..., 0] + 1j * pairs[..., 1])


def test_time_on_the_second_axis_is_noticed(read, caplog):
    array = VALUES.reshape(3, 40)
    read(npy(array))
    assert "x.swapaxes(0, 1)" in caplog.text
    np.testing.assert_array_equal(read(npy(array.swapaxes(0, 1))).samples, array.T)


RECORDS, WIDE = VALUES.view("i2,i2,i2"), np.resize(VALUES.astype("i1"), (3, 65_537))


@pytest.mark.parametrize(
    ("array", "words", "corrected"),
    [
        (VALUES.astype(object), "object.*astype", VALUES),
        (VALUES.astype("U1"), "U1.*astype", VALUES),
        (VALUES.astype("m8[s]"), "timedelta.*astype", VALUES.astype("i8")),
        (RECORDS, "structured_to_unstructured", structured_to_unstructured(RECORDS)),
        (WIDE, "time as its first axis", WIDE.T),
        (VALUES[0], "time as its first axis", VALUES[:1]),
    ],
    ids=["object", "text", "times", "records", "wide", "scalar"],
)
def test_what_is_no_stream_is_read_once_it_is_saved_as_told(read, array, words, corrected):
    with pytest.raises(Failure, match=words):
        read(npy(np.asarray(array)))
    assert read(npy(corrected), rows=1024).samples.tobytes() == corrected.tobytes()


def test_two_arrays_are_read_once_they_are_saved_as_one(read):
    with pytest.raises(Failure, match="after its array"):
        read(npy(VALUES) * 2)
    file = io.BytesIO(npy(VALUES) * 2)
    joined = np.concatenate([np.load(file), np.load(file)])
    assert read(npy(joined)).samples.tobytes() == VALUES.tobytes() * 2


def test_bare_samples_under_the_name_are_read_as_the_error_says(read):
    with pytest.raises(Failure, match="--file-format raw and --format"):
        read(VALUES.tobytes())
    assert (read(VALUES.tobytes(), file_format="raw", format="ri16_le").samples.T == VALUES).all()


def test_a_file_cut_at_any_byte_is_refused(read):
    content = npy(VALUES[:6].reshape(-1, 3))
    for length in range(len(content)):
        with pytest.raises(Failure, match="truncated"):
            read(content[:length])


def test_a_headers_length_is_not_trusted(name, tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        file.write(npy(VALUES).replace(b"\1", b"\2", 1))
        file.truncate(1 << 30)
    with capped(megabytes=64), pytest.raises(Failure, match="the limit is 10,000"):
        replay(name, tmp_path / "x.npy")


def test_fuzz(tmp_path):
    originals = [npy(VALUES.reshape(-1, 3)), npy(VALUES.reshape(5, 4, 3, 2).T, (2, 0))]
    words = [b"True", b"(" * 200, b"[('a', 'i2')]", b"|O", b"0, ", b"1, ", b"<f2"]
    outcomes = fuzz(file_reader(tmp_path / "x.npy"), originals, words=words, within=130)
    assert outcomes["read"]
    assert outcomes["refused"]


def recorded(name, path, array):
    record(name, path, lambda writer: writer.write(array), array.shape, array.dtype)
    return path


@pytest.mark.parametrize(
    ("dtype", "row"),
    [
        *((dtype, (3, 2)) for dtype in ("bool", "i1", "u2", "i8", "u8", "f2", "f4", "c8", "c16")),
        *(("i2", row) for row in [(), (2,), (4, 5, 3), (70_000,)]),
    ],
    ids=str,
)
def test_any_ring_is_the_same_in_numpy_and_in_produce(name, tmp_path, dtype, row):
    array = np.resize(VALUES, (11, *row)).astype(dtype)
    path = recorded(name, tmp_path / "x.npy", array)
    np.testing.assert_array_equal(np.load(path, mmap_mode="r"), array, strict=True)
    found = replay(name, path, slots=4).samples
    np.testing.assert_array_equal(found, array.reshape(11, *row or [1]), strict=True)


@pytest.mark.parametrize("written", [1, 6, 27])
def test_rows_that_a_killed_recorder_did_not_count(name, read, tmp_path, caplog, written):
    array = VALUES.reshape(-1, 3)
    content = recorded(name, tmp_path / "ours.npy", array[:10]).read_bytes()
    killed = content + array[10:].tobytes()[:written]
    np.testing.assert_array_equal(np.load(io.BytesIO(killed)), array[:10])
    np.testing.assert_array_equal(read(killed).samples, array[: 10 + written // 6])
    assert "did not finish" in caplog.text
    with pytest.raises(Failure, match="more arrays"):
        read(content * 2)
