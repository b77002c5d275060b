"""Bare samples, and what a file's name says about them."""

import logging
from pathlib import Path

import numpy as np
import pytest

from ipcpipe_services.formats.names import read_name
from ipcpipe_services.outcome import Failure
from ipcpipe_services.timestamps import parse_time
from tests.support.fuzz import mutants
from tests.support.recording import record
from tests.support.replay import replay
from tests.support.wav_files import DATA, FMT, SAMPLES, run, wav

NOON = parse_time("2023-04-05T12:00:09")
GQRX = "gqrx_20230405_120009_145800000_1800000_fc.raw"
NAMES = {  # The rate, the frequency and the time. A WAV file's own rate is 1000.
    "g001_433.92M_250k.cu8": (250e3, 433.92e6, None),
    "g017_868M_1024k (1).cs16": (1024e3, 868e6, None),
    "G001_433.92M_250K.CU8": (250e3, 433.92e6, None),
    "g001_433.92m_250k.cu8": (250e3, 433.92e6, None),
    "door-315.1MHz-2.4Msps.cs8": (2.4e6, 315.1e6, None),
    GQRX: (1.8e6, 145.8e6, NOON),
    f"Copy of {GQRX}": (1.8e6, 145.8e6, NOON),
    "baseband_7100000Hz_14-00-09_05-04-2023.wav": (1000, 7.1e6, None),
    "20230405T120009Z_77500_HB9RYZ_iq.wav": (1000, 77500, NOON),
    "kiwi.example.org_2023-04-05T12_00_09Z_7200.50_iq.wav": (1000, 7200500, NOON),
    "SDRSharp_20230405_120009Z_100100000Hz_IQ.wav": (1000, 100.1e6, NOON),
    "HDSDR_20230405_120009Z_7100kHz_RF.wav": (1000, 7.1e6, NOON),
    "SDRuno_20230405_120009Z_1125kHz.wav": (1000, 1125e3, NOON),
    # Demodulated audio is not centred on the frequency in its name.
    "20230405T120009Z_7200000_usb.wav": (1000, None, NOON),
    "audio_7100000Hz_14-00-09_05-04-2023.wav": (1000, None, None),
    # These could mean something else.
    "tone_1kHz.cu8": (None, None, None),
    "first_100k.cu8": (None, None, None),
    "40m_48k.cu8": (None, None, None),
    "g001_433_92M_250k.cu8": (None, None, None),
    "433M_868M_250k.cu8": (None, None, None),
    "20230405_120009.cu8": (None, None, None),
    "gqrx_20231345_120009_145800000_1800000_fc.raw": (1.8e6, 145.8e6, None),
}


@pytest.fixture
def read(name, tmp_path, caplog):
    caplog.set_level(logging.INFO, "ipcpipe")

    def read(filename, content=SAMPLES, **options):
        (tmp_path / filename).write_bytes(wav(FMT, DATA) if ".wav" in filename else content)
        return replay(name, tmp_path / filename, **options)

    return read


def facts(found):
    time_ns = found.blocks[0].time_ns if found.blocks[0].time_known else None
    return found.metadata.get("sample_rate"), found.metadata.get("frequency"), time_ns


@pytest.mark.parametrize("filename", NAMES)
def test_what_a_name_says_is_used_and_logged(read, caplog, filename):
    found = read(filename)
    assert (found.samples.tobytes(), facts(found)) == (SAMPLES, NAMES[filename])
    assert (" name of " in caplog.text) == any(NAMES[filename][1:])


def test_options_outrank_the_name_which_is_then_not_logged(read, caplog):
    found = read(GQRX, format="ci16_le", sample_rate=5, frequency=6, start_time=7)
    assert (found.metadata["datatype"], facts(found)) == ("ci16_le", (5, 6, 7))
    assert not caplog.text


def test_a_folders_name_says_nothing(read, tmp_path):
    (tmp_path / "g001_433.92M_250k").mkdir()
    assert facts(read("g001_433.92M_250k/x.cu8")) == (None, None, None)


def test_a_name_that_gives_no_datatype_needs_a_format(read):
    with pytest.raises(Failure, match="Give --format"):
        read("x.bin")
    assert read("x.bin", format="ci16_le").samples.tobytes() == SAMPLES


def test_an_empty_file_is_not_passed_over_in_silence(read, caplog):
    assert read("x.cu8", b"").totals.rows == 0
    assert "has no samples" in caplog.text


def test_part_of_a_row_is_refused_until_it_is_cut_off(read, name, tmp_path):
    with pytest.raises(Failure, match="truncate -s -3"):
        read("x.cs16", SAMPLES[:-1])
    run("truncate", "-s", "-3", tmp_path / "x.cs16")
    assert replay(name, tmp_path / "x.cs16").samples.tobytes() == SAMPLES[:-4]


def test_part_of_a_row_from_a_killed_recorder_only_warns(read, tmp_path, caplog):
    (tmp_path / "x.cs16.marks.jsonl").write_text('{"row": 20, "dropped_rows": 5}\n')
    found = read("x.cs16", SAMPLES[:-1])
    assert (found.samples.tobytes(), found.totals.dropped_rows) == (SAMPLES[:-4], 5)
    assert "3 bytes into a row" in caplog.text


def test_fuzzed_names_give_only_sane_values():
    for mutant in mutants([each.encode() for each in NAMES], 3000, words=[b"_", b".", b"M", b"k"]):
        named = read_name(Path(mutant.decode(errors="surrogateescape")))
        assert all(0 < each < 1e13 for each in (named.sample_rate, named.frequency) if each)
        assert abs(named.time_ns or 0) < 2**63


def test_frames_are_read_back_with_the_options_that_record_logs(name, tmp_path, caplog):
    frames, path = np.arange(60, dtype="int64").reshape(5, 4, 3), tmp_path / "frames.raw"
    with caplog.at_level("INFO"):
        record(name, path, lambda writer: writer.write(frames), frames.shape, frames.dtype)
    assert "--dtype int64 --shape 4,3" in caplog.text
    found = replay(name, path, dtype="int64", shape="4,3")
    np.testing.assert_array_equal(found.samples, frames, strict=True)
