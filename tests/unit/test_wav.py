"""WAV files: clean, as recorders leave them, faulty and fuzzed."""

import struct
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
import soundfile

from ipcpipe_services.formats.wav.chunks import Chunks
from ipcpipe_services.options import Options
from ipcpipe_services.outcome import Failure
from ipcpipe_services.sources import open_source
from ipcpipe_services.stopping import Stop
from ipcpipe_services.timestamps import parse_time
from tests.support.fuzz import Discard, file_reader, fuzz
from tests.support.replay import replay
from tests.support.wav_files import AUXI, DATA, FMT, SAMPLES, chunk, fmt, run, wav

START = parse_time("2024-02-29T01:02:03.45")
TAGS = chunk(b"LIST", b"INFO" + chunk(b"INAM", b"title\0"))
SOX_RAW = ("-t", "s16", "-r", 1000, "-c", 2, "-")


@pytest.fixture
def read(name, tmp_path):
    def read(content, filename="x.wav", **options):
        (tmp_path / filename).write_bytes(content)
        return replay(name, tmp_path / filename, **options)

    return read


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize("channels", [1, 2, 3])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_as_libsndfile_writes_it(name, tmp_path, caplog, container, channels, subtype):
    path = tmp_path / "x.WAV"
    written = np.random.default_rng(1).uniform(-1, 1, (37, channels))
    soundfile.write(path, written, 48000, subtype, format=container)
    found = replay(name, path)
    assert found.metadata["sample_rate"] == 48000
    assert found.metadata["datatype"][0] == ("c" if channels == 2 else "r")
    values = found.samples.view(found.samples.real.dtype).reshape(37, channels).astype(float)
    if "PCM" in subtype:
        values = values / 2 ** (int(subtype[4:].lstrip("U")) - 1) - ("U" in subtype)
    np.testing.assert_array_equal(values, soundfile.read(path, always_2d=True)[0])
    assert not caplog.text
    assert not found.blocks[0].time_known


SAVED = {
    "extra": wav(chunk(b"JUNK", b"odd"), FMT, AUXI, DATA, chunk(b"LIST", b"INFOx")),
    "unpadded": wav(chunk(b"bext", b"odd", pad=False), FMT, DATA, AUXI),
    "case": wav(b"FMT " + FMT[4:], AUXI, b"DATA" + DATA[4:], magic=b"riff"),
    "id3v1": wav(FMT, AUXI, DATA) + b"TAG" + bytes(125),
    "id3v2": wav(FMT, AUXI, DATA) + b"ID3\4\0\0\0\0\1\2" + bytes(130),
    "newline": wav(FMT, AUXI, DATA) + b"\r\n",
    "pieces": wav(FMT, AUXI, chunk(b"data", SAMPLES[:40]), TAGS, chunk(b"data", SAMPLES[40:])),
    "lagging": wav(FMT, AUXI, chunk(b"data", SAMPLES[:40])) + SAMPLES[40:],
    "piped, tagged": wav(FMT, AUXI, chunk(b"data", SAMPLES, 0xFFFFFFFF), TAGS),
} | {
    hex(size): wav(FMT, AUXI, chunk(b"data", SAMPLES, size), size=size)
    for size in (0, 0x7FFF0000, 0x7FFFF000, 0x7FFFFFC4, 0x80000000, 0xFFFFFFD3, 0xFFFFFFFF, 10**9)
}


@pytest.mark.parametrize("kind", SAVED)
def test_as_recorders_save_it(read, kind):
    found = read(SAVED[kind])
    assert found.samples.tobytes() == SAMPLES
    assert found.metadata["frequency"] == 7_100_000
    assert [block.time_ns - START for block in found.blocks[:2]] == [0, 16_000_000]


@pytest.mark.parametrize(
    "writer",
    [
        ("sox", *SOX_RAW, "-t", "wav", "-"),
        ("ffmpeg", "-f", "s16le", "-ac", 2, "-i", "-", "-f", "wav", "-"),
        ("ffmpeg", "-f", "s16le", "-ac", 2, "-i", "-", "-rf64", "always", "-f", "wav", "-"),
    ],
    ids=["sox", "ffmpeg", "ffmpeg rf64"],
)
def test_as_real_programs_write_it_to_a_pipe(read, writer):
    assert read(run(*writer, given=SAMPLES)).samples.tobytes() == SAMPLES


@pytest.mark.parametrize("filename", ["x.iq", "x.cs16", "x.npy", "x.dada", "x"])
def test_under_any_name(read, filename):
    found = read(wav(FMT, DATA), filename, format="ci16_le")
    assert (found.samples.tobytes(), found.metadata["sample_rate"]) == (SAMPLES, 1000)


def test_a_format_that_disagrees_is_refused_and_can_be_left_out(read):
    with pytest.raises(Failure, match=r"holds 1 x ci16_le. Leave out --format"):
        read(wav(FMT, DATA), "x.cu8", format="cu8")
    assert read(wav(FMT, DATA), "x.cu8").samples.tobytes() == SAMPLES


def test_xml_in_auxi_and_two_real_channels(read):
    xml = '<?xml?><Definition RadioCenterFreq="5000" UTCSeconds="1700000000"/>'
    found = read(wav(FMT, chunk(b"auxi", xml.encode("utf-16")), DATA), format="ri16_le")
    assert (found.metadata["frequency"], found.samples.shape) == (5000, (60, 2))
    assert found.blocks[0].time_ns == 1700000000 * 10**9


SDRANGEL = wav(FMT, chunk(b"auxi", AUXI[8:44] + struct.pack("<I124x", 1000)), DATA)


def test_a_local_time_is_not_taken_for_utc_until_its_zone_is_given(read, caplog):
    assert not read(SDRANGEL).blocks[0].time_known
    assert "--start-time with the zone, such as 2024-02-29T01:02:03.450+01:00" in caplog.text
    found = read(SDRANGEL, start_time=parse_time("2024-02-29T01:02:03.450+01:00"))
    assert found.blocks[0].time_ns == START - 3600 * 10**9


def test_a_name_in_utc_shows_the_zone_of_a_local_time(read):
    found = read(SDRANGEL, "rec_2024-02-28T19_32_03_120.wav")
    assert found.blocks[0].time_ns == parse_time("2024-02-29T01:02:03.45+05:30")


def test_a_frequency_too_high_for_auxi_comes_from_the_name(read):
    found = read(wav(FMT, AUXI, DATA), "HDSDR_20240229_010203Z_10489750kHz_RF.wav")
    assert found.metadata["frequency"] == 10_489_750_000


def test_a_file_cut_at_any_byte_gives_its_whole_rows_with_a_warning(read, caplog):
    whole = wav(FMT, DATA)
    for length in range(44):
        with pytest.raises(Failure, match=r"truncated|does not start as"):
            read(whole[:length])
    for length in range(48, 70):
        caplog.clear()
        assert read(whole[:length]).samples.tobytes() == SAMPLES[: (length - 44) // 4 * 4]
        assert "cut short" in caplog.text


@pytest.mark.parametrize("kind", ["wrapped", "wrapped, tagged", "placeholder", "rf64"])
def test_beyond_4_gib(tmp_path, kind):
    size, path = (1 << 32) + 4000, tmp_path / "x.wav"
    stated = {"placeholder": 0x7FFFF000, "rf64": 0xFFFFFFFF}.get(kind, 4000)
    ds64 = chunk(b"ds64", struct.pack("<QQQI", 0, size, 0, 0)) * (kind == "rf64")
    with path.open("wb") as file:
        file.write(wav(ds64, FMT, chunk(b"data", b"", stated), magic=b"RF64" if ds64 else b"RIFF"))
        file.seek(size - len(SAMPLES), 1)
        file.write(SAMPLES + TAGS * ("tagged" in kind))
    with path.open("rb") as file:  # Sending all the rows would take seconds.
        chunks = Chunks(path, file.fileno(), path.stat().st_size, None)
        assert [each.size for each in chunks if each.name == b"data"] == [size]


KIWI_NAME = "20240229T010203Z_77500_HB9RYZ_iq.wav"
KIWI_START = parse_time("2024-02-29T01:02:03.25")
WEEK = 7 * 86400 * 10**9


def kiwi(numbers, start=KIWI_START, age=0):
    """Chunks of 10 rows at 1 kS/s. As from a real receiver, the first stamp is stale."""
    chunks = []
    for place, number in enumerate(numbers):
        gps = start - parse_time("1980-01-06T00:00:00") + 18 * 10**9 + number * 10**7
        stamp = divmod((gps - 90 * 10**9 * (place == 0)) % WEEK, 10**9)
        chunks.append(chunk(b"kiwi", struct.pack("<BxII", age, *stamp)))
        chunks.append(chunk(b"data", SAMPLES[40 * (place % 6) :][:40]))
    return wav(fmt(1000), *chunks)


@pytest.mark.parametrize(
    ("filename", "start"),
    [
        (KIWI_NAME, KIWI_START),
        ("20240302T235942Z_77500_iq.wav", parse_time("2024-03-02T23:59:41.975")),
    ],
    ids=["midweek", "across the end of a GPS week"],
)
def test_kiwi_is_dated_by_gps_and_not_by_its_stale_first_stamp(read, filename, start):
    found = read(kiwi(range(6), start), filename)
    assert (found.samples.tobytes(), found.metadata["frequency"]) == (SAMPLES, 77500)
    assert [block.time_ns - start for block in found.blocks] == [n * 16 * 10**6 for n in range(4)]
    assert found.totals.dropped_rows == 0


def test_kiwi_stamps_show_lost_chunks(read):
    found = read(kiwi([0, 1, 2, 7, 8, 9]), KIWI_NAME)
    assert found.samples.tobytes() == SAMPLES
    after = found.blocks[2]
    assert (after.offset, after.dropped_rows, after.time_ns) == (70, 40, KIWI_START + 7 * 10**7)


def test_one_wild_kiwi_stamp_makes_no_gap(read):
    assert read(kiwi([0, 1, 2, 9000, 4, 5]), KIWI_NAME).totals.dropped_rows == 0


def test_kiwi_with_no_week_has_no_time_and_with_no_fix_has_its_names(read):
    assert not read(kiwi(range(6))).blocks[0].time_known
    found = read(kiwi(range(6), age=255), KIWI_NAME)
    assert found.blocks[0].time_ns == parse_time("2024-02-29T01:02:03")


def test_kiwi_cut_at_any_byte_gives_its_whole_rows_with_a_warning(read, caplog):
    whole = kiwi(range(3))
    for length in range(100, len(whole) - 60):
        caplog.clear()
        chunks, rest = divmod(length - 36, 66)
        expected = SAMPLES[: 40 * chunks + max(0, rest - 26) // 4 * 4]
        assert read(whole[:length]).samples.tobytes() == expected
        assert caplog.text


def test_memory_does_not_grow_with_the_number_of_chunks(tmp_path):
    peaks = []
    for count in (10, 200, 2000):
        (tmp_path / KIWI_NAME).write_bytes(kiwi(range(count)))
        with closing(open_source(str(tmp_path / KIWI_NAME), Options())) as source:
            tracemalloc.start()
            source.run(Discard(source.info))
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[2] < peaks[1] + 20_000


def test_a_stop_ends_the_look_through_the_chunks(tmp_path):
    (tmp_path / "x.wav").write_bytes(kiwi(range(6)))
    (stop := Stop()).request()
    with pytest.raises(InterruptedError):
        open_source(str(tmp_path / "x.wav"), Options(), stop)


FAULTS = {
    "does not start as": SAMPLES,
    "no fmt chunk": wav(DATA),
    "no data chunk": wav(FMT),
    "two different fmt": wav(FMT, DATA, fmt(2000), DATA),
    "2 bytes into a row": wav(FMT, chunk(b"data", SAMPLES[:-2]), DATA),
    "damaged fmt": wav(FMT[:20] + b"\7" + FMT[21:], DATA),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_faulty_file_is_refused_with_its_cause(read, words):
    with pytest.raises(Failure, match=words):
        read(FAULTS[words])


@pytest.mark.parametrize(
    ("content", "length"),
    [
        (wav(FMT, chunk(b"data", SAMPLES, 40)), "file"),
        (wav(FMT, DATA) + b"some words\n" * 4, "header"),
        (wav(FMT, DATA, TAGS, SAMPLES), "header"),
        (wav(FMT, DATA) * 2, "header"),
    ],
    ids=["more samples", "text", "damage", "joined"],
)
def test_bytes_after_the_samples_are_refused_until_the_user_chooses(read, content, length):
    with pytest.raises(Failure, match=f"wav:length={length}"):
        read(content)
    assert read(content, file_format=f"wav:length={length}").samples.tobytes() == SAMPLES


def test_a_lagging_header_can_be_believed(read, caplog):
    read(SAVED["lagging"])
    assert "wav:length=header" in caplog.text
    assert read(SAVED["lagging"], file_format="wav:length=header").samples.tobytes() == SAMPLES[:40]


def test_sox_joins_what_cat_cannot(read, tmp_path):
    with pytest.raises(Failure, match="Join the originals with sox"):
        read(wav(FMT, DATA) * 2)
    (one := tmp_path / "one.wav").write_bytes(wav(FMT, DATA))
    assert read(run("sox", one, one, "-t", "wav", "-")).samples.tobytes() == SAMPLES * 2


def test_sox_converts_compressed_samples(read, tmp_path):
    with pytest.raises(Failure, match=r"compressed.*sox"):
        read(run("sox", "-D", *SOX_RAW, "-e", "mu-law", "-t", "wav", "-", given=SAMPLES))
    expected = soundfile.read(tmp_path / "x.wav", dtype="int16")[0]
    converted = run("sox", tmp_path / "x.wav", "-e", "signed", "-b", 16, "-t", "wav", "-")
    assert read(converted).samples.tobytes() == expected.tobytes()


def test_fuzz(tmp_path):
    own = chunk(
        b"ipcp", b'{"datatype": "cu16_le", "frequency": 1e9, "time": "2024-02-29T01:02:03Z"}'
    )
    ds64 = chunk(b"ds64", struct.pack("<QQQI", 0, len(SAMPLES), 0, 0))
    originals = [
        *(SAVED["extra"], SAVED["piped, tagged"], SDRANGEL, kiwi(range(6)), wav(FMT, own, DATA)),
        wav(ds64, FMT, chunk(b"data", SAMPLES, 0xFFFFFFFF), magic=b"RF64"),
    ]
    words = [b"data", b"ds64", b"kiwi", b"fmt ", b"auxi", b"LIST", b"NaN", b"[", b"null", b"true"]
    outcomes = fuzz(file_reader(tmp_path / KIWI_NAME), originals, 600, words=words, within=260)
    assert outcomes["read"] > 100 < outcomes["refused"]
