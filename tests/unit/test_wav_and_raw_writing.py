"""Writing WAV and raw files, judged by libsndfile, sox and our own reader."""

import logging
import os
import resource
import struct
import wave
from contextlib import closing

import numpy as np
import pytest
import soundfile

from ipcpipe_services import formats
from ipcpipe_services.formats.writing import CannotHold, Capture, Piece
from ipcpipe_services.options import Options
from ipcpipe_services.outcome import BadUsage, Failure
from ipcpipe_services.samples import SampleFormat, StreamInfo, any_format_of
from ipcpipe_services.sources import open_source
from ipcpipe_services.timestamps import parse_time
from tests.support.replay import replay
from tests.support.wav_files import AUXI, DATA, FMT, SAMPLES, run, wav

START = parse_time("2024-02-29T01:02:03.456789123")
FIRST = Capture(0, START, 433_920_000.25)


def stream(datatype="ci16_le", channels=1, rate=48000, **extras):
    return StreamInfo(SampleFormat.parse(datatype), channels, rate, extras)


def noise(info, rows=37):
    rng = np.random.default_rng(0)
    if info.format.scalar.kind == "f":
        count = rows * info.row_bytes // info.format.scalar.itemsize
        content = rng.uniform(-1, 1, count).astype(info.format.scalar).tobytes()
    else:
        content = rng.bytes(rows * info.row_bytes)
    return np.frombuffer(content, info.dtype).reshape(rows, *info.row_shape)


def start(path, info, first=FIRST):
    """A file with one block in it, still open."""
    file = formats.by_name(path).encoding(info, path).create(path, first, False)
    file.append(Piece(noise(info), first, (), {}))
    return file


def write(path, info, first=FIRST):
    start(path, info, first).close()
    return path


@pytest.mark.parametrize("layout", [("r", 1), ("r", 2), ("c", 1), ("c", 3)], ids=str)
@pytest.mark.parametrize("scalar", ["u8", "i8", "i16_be", "u16_le", "u32_le", "f32_le", "f64_le"])
def test_wav_has_the_same_samples_in_libsndfile_and_in_produce(
    name, tmp_path, caplog, layout, scalar
):
    info = stream(layout[0] + scalar, layout[1])
    path = write(tmp_path / "x.wav", info)
    values = noise(info).view(info.format.scalar).reshape(37, -1).astype(float)
    if scalar[0] != "f":
        values = values / 2 ** (8 * info.format.scalar.itemsize - 1) - (scalar[0] == "u")
    judged, rate = soundfile.read(path, always_2d=True)
    np.testing.assert_array_equal(judged, values)
    assert rate == 48000
    assert int.from_bytes(path.read_bytes()[4:8], "little") + 8 == path.stat().st_size
    found = replay(name, path)
    np.testing.assert_array_equal(found.samples, noise(info), strict=True)
    datatype = info.format.name.replace("_be", "_le")
    assert found.metadata == info.metadata | {"datatype": datatype, "frequency": FIRST.frequency}
    assert found.blocks[0].time_ns == START
    assert not caplog.text


def test_wav_has_frequency_and_time_where_sdr_programs_look(name, tmp_path):
    content = write(tmp_path / "x.wav", stream(rate=10)).read_bytes()
    assert (content[12:16], content[36:40], content.index(b"data", 300) % 8) == (
        b"fmt ",
        b"auxi",
        0,
    )
    assert struct.unpack_from("<16HI", content, 44) == (
        *(2024, 2, 4, 29, 1, 2, 3, 456),
        *(2024, 2, 4, 29, 1, 2, 7, 156),
        433_920_000,
    )
    (tmp_path / "x.wav").write_bytes(content.replace(b"ipcp", b"JUNK"))
    found = replay(name, tmp_path / "x.wav")
    assert found.metadata["frequency"] == 433_920_000
    assert found.blocks[0].time_ns == START // 10**6 * 10**6


def test_wav_opens_in_sox_and_python(tmp_path):
    path, expected = write(tmp_path / "x.wav", stream()), noise(stream()).tobytes()
    with wave.open(str(path)) as file:
        assert file.readframes(100) == expected
    assert run("sox", path, "-t", "s16", "-") == expected


@pytest.mark.parametrize("frequency", [None, 0, 10_489_750_000, -5.5])
def test_wav_invents_no_time_and_keeps_any_frequency(name, tmp_path, caplog, frequency):
    found = replay(name, write(tmp_path / "x.wav", stream(), Capture(0, None, frequency)))
    assert (found.metadata.get("frequency"), found.blocks[0].time_known) == (frequency, False)
    assert not caplog.text


def test_our_chunk_is_not_believed_once_an_editor_has_changed_the_samples(name, tmp_path, caplog):
    content = write(tmp_path / "x.wav", stream("ci8")).read_bytes()
    own = content[content.index(b"ipcp") : content.index(b"JUNK")]
    (tmp_path / "x.wav").write_bytes(wav(FMT, own, DATA))
    assert replay(name, tmp_path / "x.wav").samples.tobytes() == SAMPLES
    assert "out of date" in caplog.text


def test_wav_turns_into_rf64_at_4_gib(tmp_path):
    path, info, rows = tmp_path / "x.wav", stream(), 37
    with closing(start(path, info)) as file:
        for magic in (b"RIFF", b"RIFF", b"RIFF", b"RF64"):
            rows += 37 + 2**28  # Of zeros, which take no room.
            file.append(Piece(noise(info), Capture(rows, None, FIRST.frequency, 2**28), (), {}))
            with path.open("rb") as written:
                assert written.read(4) == magic
            assert soundfile.info(path).frames == rows
    assert soundfile.read(path, start=-37, dtype="int16")[0].tobytes() == noise(info).tobytes()
    with closing(open_source(str(path), Options())) as source:
        assert source.info.metadata == info.metadata | {"frequency": FIRST.frequency}
    os.truncate(path, path.stat().st_size - 41)  # As a kill within the last write leaves it.
    assert soundfile.info(path).frames == rows - 11


@pytest.mark.parametrize("filename", ["x.wav", "x.cs16"])
def test_a_file_that_was_never_closed_gives_every_whole_row(name, tmp_path, filename):
    path, expected = tmp_path / filename, noise(stream())
    with closing(start(path, stream())):
        np.testing.assert_array_equal(replay(name, path).samples, expected)
        os.truncate(path, path.stat().st_size - 5)
        np.testing.assert_array_equal(replay(name, path).samples, expected[:-2])
        if filename == "x.wav":
            assert soundfile.read(path, dtype="int16")[0].tobytes() == expected[:-2].tobytes()


def test_wav_on_a_full_disk_keeps_and_counts_its_whole_rows(tmp_path):
    limits, samples = resource.getrlimit(resource.RLIMIT_FSIZE), noise(stream())
    with closing(start(path := tmp_path / "x.wav", stream())) as file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 42, limits[1]))
        try:
            with pytest.raises(Failure, match="first 47 rows are kept"):
                file.append(Piece(samples, None, (), {}))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with wave.open(str(path)) as judged:
        assert judged.getnframes() == 47
        assert judged.readframes(47) == samples.tobytes() + samples[:10].tobytes()


def test_wav_killed_between_adding_zeros_and_counting_them_is_read(name, tmp_path):
    with closing(start(path := tmp_path / "x.wav", stream())):
        os.truncate(path, path.stat().st_size + 40)
        assert replay(name, path).samples.tobytes() == noise(stream()).tobytes() + bytes(40)


HALVES = StreamInfo(any_format_of(np.dtype("f2")), 1, 10)


@pytest.mark.parametrize(
    ("filename", "info", "words", "remedy"),
    [
        ("x.wav", stream(rate=None), "no sample rate", "x.sigmf-data"),
        ("x.wav", stream(rate=1e6 / 3), "only whole numbers", "x.sigmf-data"),
        ("x.wav", stream(rate=3e9), "only whole numbers", "x.sigmf-data"),
        ("x.wav", stream("ci8", 513), "1,026 numbers", "x.sigmf-data"),
        ("x.wav", HALVES, "float16", "x.npy"),
        ("x.cu8", stream("ci8"), "stands for 1 x cu8", "x.cs8"),
        ("x.cfile", stream("rf32_le"), "holds 1 x rf32_le", "x.raw"),
        ("x.cs16", stream("ci16_le", 2), "holds 2 x ci16_le", "x.raw"),
        ("gqrx_20230405_120009_1_48000_fc.raw", stream(), "1 x cf32_le", "x.cs16"),
        ("g001_433.92M_250k.cs16", stream(), "says 250,000 Hz", "g001_433.92M_48k.cs16"),
        ("g001_868M_48k.cs16", stream(frequency=433e6), "says 868,000,000", "g001_433M_48k.cs16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_file_cannot_hold_is_refused_with_a_remedy(tmp_path, filename, info, words, remedy):
    with pytest.raises(CannotHold, match=words) as refusal:
        write(tmp_path / filename, info)
    assert not list(tmp_path.iterdir())
    assert remedy[1:] in str(refusal.value) or "Correct the name" in str(refusal.value)
    assert write(tmp_path / remedy, info).read_bytes().endswith(noise(info).tobytes())


@pytest.mark.parametrize(
    ("suffix", "datatype"),
    [(".cu8", "cu8"), (".cs8", "ci8"), (".CS16", "ci16_be"), (".cfile", "cf32_le")],
)
def test_a_raw_suffix_is_enough_to_read_it_back(name, tmp_path, suffix, datatype):
    found = replay(name, write(tmp_path / f"x{suffix}", stream(datatype)))
    np.testing.assert_array_equal(found.samples, noise(stream(datatype)), strict=True)


@pytest.mark.parametrize("suffix", [".raw", ".bin", ".dat", ".iq"])
def test_other_raw_suffixes_take_anything_and_say_how_to_read_it(name, tmp_path, caplog, suffix):
    caplog.set_level(logging.INFO, "ipcpipe")
    assert write(tmp_path / f"y{suffix}", HALVES).read_bytes() == noise(HALVES).tobytes()
    path = write(tmp_path / f"x{suffix}", info := stream("ri32_be", 3))
    assert "--format ri32_le --channels 3 --sample-rate 48000" in caplog.text
    found = replay(name, path, format="ri32_le", channels=3, sample_rate=48000)
    np.testing.assert_array_equal(found.samples, noise(info))


@pytest.mark.parametrize("filename", ["x.h5", "x.wav.gz", "x.pcap", "x"])
def test_a_foreign_suffix_is_refused_with_those_that_we_write(tmp_path, filename):
    with pytest.raises(BadUsage, match=r"one of \.sigmf-data, .*\.wav, .*\.cu8, .*\.iq"):
        formats.for_writing(tmp_path / filename)
    with pytest.raises(BadUsage):
        write(tmp_path / filename, stream())
    assert not list(tmp_path.iterdir())


def test_produce_and_record_carry_a_wav_file_through(name, command, tmp_path):
    (tmp_path / "in.wav").write_bytes(wav(FMT, AUXI, DATA))
    producer = command("produce", name, "--source", tmp_path / "in.wav", "--device", "cpu")
    command("consume", name, "record", "--output", tmp_path / "out.wav").end().succeeded()
    producer.end().succeeded()
    before, after = (replay(name, tmp_path / each) for each in ("in.wav", "out.wav"))
    assert (after.samples.tobytes(), after.metadata) == (SAMPLES, before.metadata)
    assert after.blocks[0].time_ns == before.blocks[0].time_ns
