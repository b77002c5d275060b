"""Writing DADA and filterbank files, judged by baseband, `your` and our own reader."""

import os
import resource
from contextlib import closing
from fractions import Fraction

import numpy as np
import pytest
from astropy.time import Time
from astropy.utils import iers
from baseband import dada as baseband
from baseband import data as real

from ipcpipe_services import formats
from ipcpipe_services.formats.writing import Capture, Piece
from ipcpipe_services.outcome import Failure
from ipcpipe_services.samples import SampleFormat, StreamInfo
from ipcpipe_services.timestamps import parse_time
from tests.support.recording import record
from tests.support.replay import replay
from tests.support.telescope_files import dada, filterbank

TIME = "2024-02-29T01:02:03.456789123"
START = parse_time(TIME)
TUNED = {"sample_rate": 3e6, "frequency": 1420_405_751.77}


@pytest.fixture(autouse=True)
def _offline():
    with iers.conf.set_temp("auto_download", False), iers.conf.set_temp("auto_max_age", None):
        yield


def noise(dtype, *shape):
    return np.random.default_rng(0).integers(-128, 128, shape).astype(dtype)


@pytest.fixture
def write(name, tmp_path):
    def run(filename, array, metadata=TUNED, start=START, **options):
        def send(writer):
            writer.write(array, time_ns=start)

        record(name, tmp_path / filename, send, array.shape, array.dtype, metadata, **options)
        return tmp_path / filename

    return run


@pytest.fixture
def copy(name, tmp_path, write):
    """Replay a file, and record that."""

    def run(content, suffix, **options):
        (tmp_path / f"in{suffix}").write_bytes(content)
        source = replay(name, tmp_path / f"in{suffix}", rows=4096, **options)
        path = write(f"out{suffix}", source.samples, source.metadata, source.blocks[0].time_ns)
        again = replay(name, path, rows=4096)
        np.testing.assert_array_equal(again.samples, source.samples, strict=True)
        assert again.blocks[0].time_ns == source.blocks[0].time_ns
        for key in ("sample_rate", "frequency"):
            assert again.metadata[key] == source.metadata[key]
        return source.metadata, again.metadata, path

    return run


def in_baseband(paths):
    with baseband.open(paths, "rs", squeeze=False) as file:
        return file.header0, file.read().view("f4").astype("i1")


def in_your(path):
    from your.formats.pysigproc import SigprocFile  # It takes seconds to import.

    file = SigprocFile(str(path))
    with file.fp:
        return file, file.get_data(0, int(file.nspectra()), npoln=file.nifs)


@pytest.mark.parametrize(
    ("datatype", "row", "shape", "megahertz"),
    [
        ("ci8", (1, 2), (1, 1), 3),
        ("ci8", (2, 2), (2, 1), 3),
        ("ri8", (2,), (2, 1), 1.5),
        ("ci8", (5, 2), (1, 5), 15),
        ("ci8", (2, 4, 2), (2, 4), 12),
    ],
)
def test_dada_in_baseband(write, datatype, row, shape, megahertz):
    array = noise("i1", 40, *row)
    header, samples = in_baseband(write("x.dada", array, TUNED | {"datatype": datatype}))
    assert (header.sample_shape, samples.tobytes()) == (shape, array.tobytes())
    assert (header["FREQ"], header["BW"]) == (1420.40575177, megahertz)
    assert header.sample_rate.to_value("Hz") == pytest.approx(3e6, rel=1e-15)
    assert abs((header.time - Time(TIME)).sec) < 1e-10
    # What dspsr reads.
    assert (header["UTC_START"], header["PICOSECONDS"]) == ("2024-02-29-01:02:03", "456789123000")
    assert all(header[key] for key in ("INSTRUMENT", "TELESCOPE", "SOURCE"))


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("rate", [0.1, 48000, 856e6 * 2, 1e6 / 7])
def test_dada_in_produce(name, write, dtype, rate):
    array = noise(dtype, 9, 3)
    found = replay(name, write("x.dada", array, TUNED | {"sample_rate": rate}))
    np.testing.assert_array_equal(found.samples, array, strict=True)
    assert (found.metadata["sample_rate"], found.blocks[0].time_ns) == (rate, START)
    assert found.metadata["frequency"] == TUNED["frequency"]


def test_dada_that_is_not_whole_words_opens_in_baseband(name, write, caplog):
    array = noise("i1", 7, 2)
    path = write("x.dada", array)
    assert in_baseband(path)[1].tobytes() == array[:6].tobytes()
    assert replay(name, path).samples.tobytes() == array.tobytes()
    assert "cut short" not in caplog.text


def test_a_dada_sequence_is_one_observation(name, tmp_path, write):
    array = noise("i1", 1000, 4)
    template = write("x{index}.dada", array, split_seconds=1e-4)
    paths = sorted(map(str, tmp_path.glob("*.dada")))
    headers = [in_baseband(path)[0] for path in paths]
    assert [header["OBS_OFFSET"] for header in headers] == [0, 1200, 2400, 3600]
    assert len({(header["UTC_START"], header["MJD_START"]) for header in headers}) == 1
    assert in_baseband(paths)[1].tobytes() == array.tobytes()
    found = replay(name, template, rows=100)
    assert found.samples.tobytes() == array.tobytes()
    times = [START + round(Fraction(block.offset * 1000, 3)) for block in found.blocks]
    assert [block.time_ns for block in found.blocks] == times


@pytest.mark.parametrize(
    ("path", "rewritten"),
    [
        (real.SAMPLE_DADA, {"MJD_START"}),
        (real.SAMPLE_MEERKAT_DADA, {"MJD_START", "UTC_START", "FILE_SIZE"}),
    ],
    ids=["asterix", "edd"],
)
def test_a_real_dada_files_keys_survive(copy, path, rewritten):
    with open(path, "rb") as file:
        source, again, out = copy(file.read(), ".dada")
    assert {key for key, text in source["dada"].items() if again["dada"][key] != text} == rewritten
    assert in_baseband(out)[1].tobytes() == in_baseband(path)[1].tobytes()


@pytest.mark.parametrize(
    ("keys", "options", "expected"),
    [
        ({"INSTRUMENT": "MKBF"}, {}, {"ORDER": "TPF", "ORIGINAL_INSTRUMENT": "MKBF"}),
        ({"ORDER": "FPT"}, {"file_format": "dada:order=FPT,heap-rows=4"}, {"ORDER": "TFP"}),
        ({"ORDER": "TAFP", "NANT": 2, "BW": -6}, {}, {"ORDER": "TAFP", "NCHAN": "3", "BW": "-6"}),
        ({"NBIT": 16, "ENDIAN": "BIG", "OBS_OVERLAP": 24}, {}, {"OBS_OVERLAP": "0"}),
        ({"NBIT": -32}, {}, {"NBIT": "-32"}),
        ({}, {"start_time": 10**18}, {"UTC_START": "2001-09-09-01:46:40", "OBS_OFFSET": "0"}),
        ({}, {"sample_rate": 4e6, "frequency": 1e9}, {"TSAMP": "0.25", "FREQ": "1000"}),
    ],
    ids=["instrument", "order", "antennas", "endian", "floats", "time", "tuning"],
)
def test_dada_keys_that_no_longer_hold_are_corrected(copy, keys, options, expected):
    keys = {"NBIT": 8, "NCHAN": 3, "OBS_OFFSET": 3072 * 4} | keys
    _, again, _ = copy(dada(data=noise("f4", 1536).tobytes(), **keys), ".dada", **options)
    assert expected.items() <= again["dada"].items()


def test_users_text_stays_one_value_of_a_dada_header(write):
    keys = {
        "NOTE": "Zoë # x\nNBIT 4",
        "DSB": "unset",
        "HDR_SIZE_X": 9,
        "A B": 1,
        "LONG": "x" * 5000,
    }
    array = noise("i1", 8, 4)
    path = write("x.dada", array, TUNED | {"dada": keys, "SOURCE": "Cas A\nNPOL 9", "NPOL": 2})
    header, samples = in_baseband(path)
    assert (header["SOURCE"], header.sample_shape) == ("Cas_A_NPOL_9", (2, 2))
    assert (header["HDR_SIZE"], samples.tobytes()) == (8192, array.tobytes())


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize(("row", "bandwidth"), [((5,), -10e6), ((4, 5), 10e6)])
def test_a_filterbank_in_your_and_in_produce(name, write, dtype, row, bandwidth):
    array = noise(dtype, 9, *row)
    path = write("x.fil", array, TUNED | {"bandwidth": bandwidth, "source_name": "B0329+54"})
    file, samples = in_your(path)
    np.testing.assert_array_equal(samples.reshape(array.shape), array, strict=True)
    assert (file.source_name, file.foff, file.tsamp) == (b"B0329+54", bandwidth / 5e6, 1 / 3e6)
    assert file.cfreq == pytest.approx(1420.40575177, abs=1e-10)
    assert abs((Time(file.tstart, format="mjd") - Time(TIME)).sec) < 0.4e-6
    found = replay(name, path)
    assert found.samples.tobytes() == array.tobytes()
    assert (TUNED | {"bandwidth": bandwidth}).items() <= found.metadata.items()
    assert abs(found.blocks[0].time_ns - START) < 1000


@pytest.mark.parametrize("metadata", [TUNED, {"sample_rate": 3e6}])
def test_a_filterbank_with_no_band_says_so_and_replays_with_none(name, write, caplog, metadata):
    path = write("x.fil", noise("u1", 9, 5), metadata | {"source_name": "x" * 81})
    assert "--metadata bandwidth=HZ" in caplog.text
    assert "has no source_name" in caplog.text
    assert in_your(path)[1].shape == (9, 1, 5)
    found = replay(name, path).metadata
    assert (found.get("frequency"), found.get("bandwidth")) == (metadata.get("frequency"), None)


def test_a_filterbanks_keys_survive_unless_some_reader_lacks_them(copy):
    keys = dict(telescope_id=4, machine_id=7, src_raj=33259.3, nifs=4, nchans=3, foff=-1 / 3)
    source, again, _ = copy(filterbank(nsamples=20, **keys), ".fil")
    assert again["filterbank"] | {"nsamples": 20} == source["filterbank"]
    assert "nsamples" not in again["filterbank"]


@pytest.mark.parametrize(
    ("suffix", "dtype", "row", "metadata", "words", "instead"),
    [
        (".dada", "u1", (3,), TUNED, "unsigned", ".sigmf-data"),
        (".dada", "i8", (3,), TUNED, "int64", ".npy"),
        (".dada", "i1", (65_537,), TUNED, "limit", ".npy"),
        (".dada", "i1", (3,), {}, "no sample rate", ".npy"),
        (".dada", "i1", (3,), TUNED | {"X": "x" * 200_000}, "more metadata", ".sigmf-data"),
        (".fil", "c8", (3,), TUNED, "only powers", ".sigmf-data"),
        (".fil", "i1", (3,), TUNED, "only powers", ".sigmf-data"),
        (".fil", "f2", (3,), TUNED, "only powers", ".npy"),
        (".fil", "u1", (3, 3, 3), TUNED, "shape", ".npy"),
        (".fil", "u1", (3,), {}, "no sample rate", ".sigmf-data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_ring_that_does_not_fit_is_recorded_as_the_error_says(
    name, tmp_path, write, suffix, dtype, row, metadata, words, instead
):
    array = noise(dtype, 4, *row)
    with pytest.raises(Failure, match=f"{words}.* it to {instead}"):
        write(f"x{suffix}", array, metadata)
    assert not os.listdir(tmp_path)
    found = replay(name, write(f"x{instead}", array, metadata), slots=4)
    assert found.samples.tobytes() == array.tobytes()


@pytest.mark.parametrize("suffix", [".dada", ".fil"])
def test_no_time_is_invented(tmp_path, write, suffix):
    with pytest.raises(Failure, match="--start-time"):
        write(f"x{suffix}", noise("f4", 4, 3), start=None)
    assert not os.listdir(tmp_path)


JUDGES = {
    ".dada": ("ri8", lambda path: in_baseband(path)[1]),
    ".fil": ("ru8", lambda path: in_your(path)[1]),
    ".npy": ("ri8", np.load),
}


@pytest.mark.parametrize("suffix", JUDGES)
def test_a_full_disk_leaves_every_whole_row(name, tmp_path, suffix):
    (datatype, judge), path = JUDGES[suffix], tmp_path / f"x{suffix}"
    info, first = StreamInfo(SampleFormat.parse(datatype), 12, 1000), Capture(0, START)
    array, limits = noise(info.dtype, 20, 12), resource.getrlimit(resource.RLIMIT_FSIZE)
    with closing(formats.by_name(path).encoding(info, path).create(path, first, False)) as file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file.nbytes + 7 * 12 + 5, limits[1]))
        try:
            with pytest.raises(Failure, match="first 7 rows"):
                file.append(Piece(array, first, (), {}))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert judge(path).tobytes() == replay(name, path).samples.tobytes() == array[:7].tobytes()


@pytest.mark.parametrize("suffix", [".dada", ".fil"])
def test_a_file_that_ends_within_its_last_block_as_after_a_kill(name, write, suffix):
    array = noise(SampleFormat.parse(JUDGES[suffix][0]).scalar, 20, 12)
    path = write(f"x{suffix}", array)
    os.truncate(path, path.stat().st_size - 17)
    assert JUDGES[suffix][1](path).tobytes() == array[:18].tobytes()
    assert replay(name, path).samples.tobytes() == array[:18].tobytes()
