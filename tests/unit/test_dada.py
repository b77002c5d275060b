"""Reading DADA files: clean, as telescopes and editors leave them, faulty and fuzzed."""

import re

import numpy as np
import pytest
from baseband import dada as judge
from baseband import data as real

from ipcpipe_services.outcome import Failure
from ipcpipe_services.timestamps import parse_time
from tests.support.fuzz import file_reader, fuzz
from tests.support.replay import replay
from tests.support.telescope_files import SAMPLES, dada

NOISE = np.random.default_rng(0).integers(-128, 128, 512 * 6 * 2, "i1")


@pytest.fixture
def read(name, tmp_path):
    def run(content, filename="x.dada", **options):
        (tmp_path / filename).write_bytes(content)
        return replay(name, tmp_path / filename, **options)

    return run


@pytest.fixture
def refusal(read):
    def run(content, words, **options):
        with pytest.raises(Failure, match=words) as caught:
            read(content, **options)
        return str(caught.value)

    return run


def offered(message):
    return re.findall(r"dada:[\w=,-]+\w", message)


@pytest.mark.parametrize("path", [real.SAMPLE_DADA, real.SAMPLE_MEERKAT_DADA])
def test_real_files_read_as_in_baseband(name, path):
    found = replay(name, path, rows=4096)
    with judge.open(path, "rs") as file:
        assert found.metadata["sample_rate"] == file.sample_rate.to_value("Hz")
        assert found.metadata["dada"]["SOURCE"] == file.header0["SOURCE"]
        expected = file.read().view("f4")
    np.testing.assert_array_equal(found.samples.reshape(expected.shape), expected)


@pytest.mark.parametrize(
    "edit",
    [
        str,
        str.lower,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "# NBIT 4\nOBSERVER Zoë\n\n" + text.replace("\n", "\t# why\n  "),
        lambda text: text + "NPOL 2\nNCHAN unset\n",
        lambda text: text.replace(" ", " = "),
        lambda text: text.ljust(512),
    ],
)
@pytest.mark.parametrize("filename", ["x.DADA", "x.cs16"])
def test_as_users_save_it(read, edit, filename):
    found = read(dada(edit), filename)
    assert found.samples.tobytes() == SAMPLES
    expected = {"datatype": "ci16_le", "channels": 2, "sample_rate": 2e6, "frequency": 1420.4e6}
    assert found.metadata == expected | {"dada": found.metadata["dada"]}
    assert found.blocks[0].time_ns == parse_time("2020-01-02T03:04:05.500005")


def test_every_key_reaches_the_metadata_as_text(read):
    keys = read(dada(lambda text: text + "OBS_ID 007 # an ID\nNOTE a b\nNOTE c\n")).metadata["dada"]
    assert (keys["OBS_ID"], keys["NOTE"], keys["NBIT"]) == ("007", "a b\nc", "16")


@pytest.mark.parametrize(
    ("keys", "time"),
    [
        ({"UTC_START": None, "MJD_START": 40587.5}, "1970-01-01T12:00:00.000005"),
        (
            {"UTC_START": "2020-01-02-03:04:05", "PICOSECONDS": 7000},
            "2020-01-02T03:04:05.000005007",
        ),
        ({"PICOSECONDS": 5 * 10**11}, "2020-01-02T03:04:05.500005"),
        ({"UTC_START": "2016-12-31-23:59:60"}, "2017-01-01T00:00:00.000005"),
    ],
)
def test_the_start_time(read, keys, time):
    assert read(dada(**keys)).blocks[0].time_ns == parse_time(time)


def test_no_time_is_invented(read):
    assert not read(dada(UTC_START="unset", MJD_START=0)).blocks[0].time_known


def test_a_lower_sideband_is_told_and_left_as_it_is(read, caplog):
    found = read(dada(BW=-2))
    assert (found.metadata["bandwidth"], found.samples.tobytes()) == (-2e6, SAMPLES)
    assert "mirrored" in caplog.text


@pytest.mark.parametrize(
    "keys",
    [
        {"ORDER": "TFP", "NCHAN": 3},
        {"ORDER": "FTP"},
        {"ORDER": "FPT", "NPOL": 1},
        {"ORDER": "TAFP", "NANT": 3},
        {"INSTRUMENT": "CASPSR", "NPOL": 1},
        {"FILE_SIZE": len(SAMPLES) + 512},
        {"FILE_SIZE": len(SAMPLES) - 16, "OBS_OVERLAP": 16},
        {"FILE_SIZE": 0},
    ],
    ids=str,
)
def test_keys_that_contradict_nothing(read, keys):
    assert read(dada(**keys)).samples.tobytes() == SAMPLES


@pytest.mark.parametrize(
    ("keys", "heap_rows", "channels", "parts"),
    [({"INSTRUMENT": "MKBF", "NCHAN": 3}, 256, 6, 2), ({"INSTRUMENT": "CASPSR"}, 4, 2, 1)],
)
def test_heaps_that_an_instrument_implies_become_rows(read, keys, heap_rows, channels, parts):
    stored = NOISE.reshape(-1, heap_rows, channels, parts).swapaxes(1, 2).tobytes()
    found = read(dada(data=stored, NBIT=8, NDIM=parts, OBS_OFFSET=0, **keys), rows=101)
    assert found.samples.tobytes() == NOISE.tobytes()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"ORDER": "FPT"}, "time is not outermost"),
        ({"ORDER": "XT"}, "does not say where"),
        ({"INSTRUMENT": "BPSR"}, "INSTRUMENT BPSR"),
        ({"INSTRUMENT": "MKBF"}, "OBS_OFFSET is not a whole number"),
    ],
)
def test_a_layout_that_is_not_stated_can_be_given(read, refusal, keys, words):
    stored = NOISE.reshape(-1, 256, 6, 2).swapaxes(1, 2).tobytes()
    content = dada(data=stored, NBIT=8, NCHAN=3, **keys)
    spec = offered(refusal(content, words))[-1].replace("=N", "=256")
    assert read(content, file_format=spec).samples.tobytes() == NOISE.tobytes()


def test_the_user_can_say_that_an_instruments_file_is_in_rows(read, refusal):
    content = dada(INSTRUMENT="BPSR")
    refusal(content, "Leave out heap-rows", file_format="dada:order=TFP,heap-rows=5")
    spec = offered(refusal(content, "BPSR"))[0]
    assert read(content, file_format=spec).samples.tobytes() == SAMPLES


@pytest.mark.parametrize("data", [SAMPLES, bytes(len(SAMPLES))], ids=["signal", "silence"])
@pytest.mark.parametrize("file_size", [248, 512 + 237, 512 + 200, 10**9])
def test_a_short_last_file_gives_its_whole_rows(read, caplog, data, file_size):
    found = read(dada(data=data[:-3], FILE_SIZE=file_size))
    assert found.samples.tobytes() == data[:-8]
    assert "last of its observation" in caplog.text


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (dada().replace(b"FREQ 1420.4", b"FREQ 1420.40575177"), "header of 519 bytes"),
        (dada().replace(b"FREQ 1420.4\n", b""), "header of 500 bytes"),
        (dada(lambda text: text.ljust(512)).replace(b"\n", b"\r\n", 9), "header of 521 bytes"),
        (dada(HDR_SIZE=None)[:512].ljust(4096, b"\0") + SAMPLES, "no HDR_SIZE"),
        (dada(FILE_SIZE=80), "wrote on past FILE_SIZE"),
    ],
    ids=["longer", "shorter", "spaces", "no size", "too long"],
)
def test_the_setting_that_an_error_offers_gives_the_samples(read, refusal, content, words):
    (spec,) = offered(refusal(content, words))
    assert read(content, file_format=spec).samples.tobytes() == SAMPLES


@pytest.mark.parametrize(
    ("content", "words", "options"),
    [
        (dada(NBIT=32), "--format cf32_le or ci32_le", {"format": "cf32_le"}),
        (dada(TSAMP=None), "Give --sample-rate", {"sample_rate": 5}),
        (SAMPLES, "--file-format raw and --format", {"file_format": "raw", "format": "ci8"}),
    ],
    ids=["32 bits", "no rate", "raw"],
)
def test_the_option_that_an_error_offers_gives_the_samples(read, refusal, content, words, options):
    refusal(content, words)
    assert read(content, **options).samples.tobytes() == SAMPLES


@pytest.mark.parametrize("file_size", [len(SAMPLES), None, 10**9])
def test_joined_files_are_cut_where_the_error_says(read, refusal, file_size):
    content = dada(FILE_SIZE=file_size) * 2
    cut = int(re.search(r"head -c (\d+)", refusal(content, "joined"))[1])
    for part in content[:cut], content[cut:]:
        assert read(part).samples.tobytes() == SAMPLES


def test_a_ragged_end_is_cut_as_the_error_says(read, refusal):
    content = dada(data=SAMPLES + b"abc", FILE_SIZE=None)
    refusal(content, "truncate -s -3")
    assert read(content[:-3]).samples.tobytes() == SAMPLES


# Each is `dada()` but for the key that the error names.
FAULTS = {
    "NBIT is both": dada(lambda text: text + "nbit 8\n"),
    "has no NDIM": dada(NDIM=None),
    "NBIT 2, .* Unpack": dada(NBIT=2),
    "TSAMP must be a number": dada(TSAMP="0,5"),
    "UTC_START must be": dada(UTC_START="noon"),
    "not between 1678 and 2262": dada(TSAMP="1e30"),
    "limit is 65,536": dada(NCHAN=10**12),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_faulty_header_is_refused_with_its_cause(refusal, words):
    refusal(FAULTS[words], words)


def test_a_file_cut_in_its_header_is_refused(refusal):
    for length in range(0, 512, 3):
        refusal(dada()[:length], "truncated|HDR_SIZE must be")


def test_fuzz(tmp_path):
    heaps = dada(data=NOISE[:64].tobytes(), NBIT=8, NDIM=1, INSTRUMENT="CASPSR", FILE_SIZE=None)
    originals = [dada(), dada(ORDER="TFP", NCHAN=3, BW=1, MJD_START=58850.1), heaps]
    words = [b"\nORDER FT\n", b"\nNANT 9\n", b"\nPICOSECONDS 1e9\n", b"\nBYTES_PER_SECOND 1\n"]
    outcomes = fuzz(file_reader(tmp_path / "x.dada"), originals, words=words, within=180)
    assert outcomes["read"]
    assert outcomes["refused"]
