"""Errors whose remedy is to make the file again: each is provoked, and its remedy followed.

A remedy that is one of our flags is followed beside its format's other tests, as are a few of
these: see test_npy.py, test_wav.py, test_capture.py and integration/test_tcpdump.py.
"""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import os
import re
import shutil
import struct
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import baseband
import numpy as np
import pytest
import soundfile
from astropy import units
from astropy.io import fits
from baseband import data as real

from ipcpipe_services.options import Options
from ipcpipe_services.outcome import Failure
from ipcpipe_services.source import IncompleteInput
from ipcpipe_services.sources import open_source
from tests.support import captures, packets
from tests.support.replay import replay
from tests.support.telescope_files import SAMPLES, VALUES, dada, filterbank
from tests.support.wav_files import DATA, FMT, chunk, fmt, run, wav

PAIRS = VALUES.reshape(-1, 2)
FLOATS = (PAIRS / 7).astype("f4")  # Far outside the -1 to 1 of sound.
WIDE = PAIRS.astype("i4") * 255 + 1  # They need 24 bits.
NIBBLES = np.arange(120, dtype="u1") % 13
PACKED = (NIBBLES[::2] | NIBBLES[1::2] << 4).tobytes()
SPECTRA = np.random.default_rng(0).integers(0, 256, (2, 65_537), "u1")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def check(name):
    """Asserts that a file gives these bytes, or an array's values with its dtype and rows."""

    def gives(path, expected, **options):
        found = replay(name, path, rows=4096, slots=16, **options).samples
        if isinstance(expected, bytes):
            assert found.tobytes() == expected
        else:
            rows = len(expected)
            np.testing.assert_array_equal(
                found.reshape(len(found), -1), expected.reshape(rows, -1), strict=True
            )

    return gives


@pytest.fixture
def refusal(name):
    def message(path, content, words, **options):
        Path(path).write_bytes(content() if callable(content) else content)
        with pytest.raises((Failure, IncompleteInput), match=words) as caught:
            replay(name, path, **options)
        return str(caught.value)

    return message


def saved(write, *arguments, **how):
    write(file := io.BytesIO(), *arguments, **how)
    return file.getvalue()


def tar(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for member, content in members.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()


def sound(values, container, subtype="PCM_16", **how):
    return saved(soundfile.write, values, 8000, subtype, format=container, **how)


def meta(*starts, **changes):
    header = {"core:datatype": "ci16_le", "core:version": "1.2.0"}
    header |= {key.replace("_", ":", 1): value for key, value in changes.items()}
    header = {key: value for key, value in header.items() if value is not None}
    captures = [{"core:sample_start": start} for start in (0, *starts)]
    return json.dumps({"global": header, "captures": captures}).encode()


META, DATASET = "x.sigmf-meta", "x.sigmf-data"
SIGMF = {META: meta(), DATASET: SAMPLES}
NPY, WAV = saved(np.save, PAIRS), wav(FMT, DATA)


# Decompressing and unpacking.

# The file, its content, the command that is followed, and the file that this makes.
PACKAGES = [
    ("x.cs16.gz", gzip.compress(SAMPLES), "gzip -d", "x.cs16"),
    ("x.cs16.bz2", bz2.compress(SAMPLES), "bzip2 -d", "x.cs16"),
    ("x.cs16.xz", lzma.compress(SAMPLES), "xz -d", "x.cs16"),
    ("x.cs16.lzma", lzma.compress(SAMPLES, lzma.FORMAT_ALONE), "xz -d", "x.cs16"),
    ("x.cs16.zst", lambda: run("zstd", given=SAMPLES), "zstd -d", "x.cs16"),
    ("x.cs16.lz4", lambda: run("lz4", given=SAMPLES), "lz4 -dm", "x.cs16"),
    ("x.sigmf.gz", gzip.compress(tar(SIGMF)), "gzip -d", "x.sigmf"),
    ("x.npz", saved(np.savez_compressed, x=PAIRS), "unzip", "x.npy"),
    ("x.tar", tar({"x.wav": WAV}), "tar xf", "x.wav"),
    ("x.sigmf", tar({"x.cs16": SAMPLES}), "tar xf", "x.cs16"),
]


@pytest.mark.parametrize("case", PACKAGES, ids=lambda case: case[0])
def test_decompress_or_unpack_it(refusal, check, case):
    path, content, command, inside = case
    refusal(path, content, "Decompress it" if " -d" in command else "Unpack it")
    run(*command.split(), path)
    check(inside, SAMPLES)


def test_unpack_an_archive_of_too_many_members(refusal, check):
    content = tarfile.TarInfo("note").tobuf() * 10_000 + tar(SIGMF)
    refusal("x.sigmf", content, "more than 10,000 members. Unpack it with `tar xf`")
    run("tar", "xf", "x.sigmf", *SIGMF)
    check(META, SAMPLES)


# Converting sound.

INTEGERS = {
    "16-bit.flac": (sound(PAIRS, "FLAC"), PAIRS),
    "24-bit.flac": (sound(WIDE << 8, "FLAC", "PCM_24"), WIDE),
    "32-bit.aiff": (sound(WIDE * 255, "AIFF", "PCM_32"), WIDE * 255),
    "rifx.wav": (sound(PAIRS, "WAV", endian="BIG"), PAIRS),
    **{f"x.{kind}": (sound(PAIRS, kind), PAIRS) for kind in ("caf", "w64", "nist")},
}


@pytest.mark.parametrize("path", INTEGERS)
def test_convert_integers_with_sox(refusal, check, path):
    content, expected = INTEGERS[path]
    message = refusal(path, content, "Convert it to WAV with sox")
    assert ("ffmpeg" in message) == (path != "rifx.wav")  # It would swap each sample's bytes.
    run("sox", path, "x.wav")
    check("x.wav", expected)


def in_mp4():
    return run(
        *("ffmpeg", "-i", "-", "-c:a", "alac", "-movflags", "empty_moov", "-f", "mp4", "-"),
        given=sound(WIDE << 8, "WAV", "PCM_24"),
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [(sound(FLOATS, "CAF", "FLOAT"), FLOATS), (in_mp4, WIDE / 2**23)],
    ids=["floats", "24-bit MP4"],
)
def test_convert_the_rest_with_ffmpeg(refusal, check, content, expected):
    command = re.search("`(ffmpeg .*)`", refusal("FILE", content, "Convert it to WAV"))[1]
    run(*command.split())
    check("NEW.wav", expected.astype("f8").view("c16"))


def test_convert_a_compressed_wav_with_ffmpeg(refusal, check):
    refusal("x.wav", sound(PAIRS, "WAV", "ALAW"), "Convert it to PCM .* ffmpeg")
    run("ffmpeg", "-i", "x.wav", "new.wav")
    check("new.wav", soundfile.read("x.wav", dtype="int16")[0])


# Saving as .npy.


def telescope(**how):
    def load(path):
        with baseband.open(path, "rs", **how) as stream:
            return stream.read(1000)

    return load


def hdf5():
    with pytest.importorskip("h5py").File(file := io.BytesIO(), "w") as opened:
        opened["x"] = PAIRS
    return file.getvalue()


def from_hdf5(path):
    with pytest.importorskip("h5py").File(path) as opened:
        return opened["x"][:]


# The file, its content, how its own library loads it, and its samples if we made it.
FOREIGN = [
    ("x.raw", Path(real.SAMPLE_PUPPI).read_bytes, telescope(format="guppi"), None),
    ("x.m4", Path(real.SAMPLE_MARK4).read_bytes, telescope(format="mark4", decade=2010), None),
    (
        "x.m5b",
        Path(real.SAMPLE_MARK5B).read_bytes,
        telescope(format="mark5b", kday=56000, nchan=8, sample_rate=32e6 * units.Hz),
        None,
    ),
    ("x.fits", saved(fits.writeto, FLOATS), lambda path: fits.getdata(path, memmap=False), FLOATS),
    ("x.h5", hdf5, from_hdf5, PAIRS),
    ("x.csv", saved(np.savetxt, PAIRS, "%d"), lambda path: np.loadtxt(path, "i2"), PAIRS),
]


@pytest.mark.parametrize("case", FOREIGN, ids=lambda case: case[0])
def test_load_it_and_save_it_as_npy(refusal, check, case):
    path, content, load, expected = case
    refusal(path, content, "Load its samples .* save them as .npy")
    np.save("x.npy", loaded := load(path))
    check("x.npy", loaded if expected is None else expected)


RECORDS = np.rec.fromarrays(PAIRS.T, names="a,b")
# What is saved, the remedy, what that does to the array, and the samples.
ARRAYS = {
    "text": (VALUES.astype("U6"), "astype, to an integer", lambda x: x.astype("i2"), VALUES),
    "long": (FLOATS.astype("g"), "astype, .* float32", lambda x: x.astype("f4"), FLOATS),
    "records": (RECORDS, "Save one field", lambda x: x["b"], PAIRS[:, 1]),
    "axes": (VALUES.reshape(-1, *[1] * 16), "up to 16 axes", np.squeeze, VALUES),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_change_the_array_and_save_it(refusal, check, kind):
    array, words, change, expected = ARRAYS[kind]
    refusal("x.npy", saved(np.save, array), words)
    np.save("x.npy", change(np.load("x.npy")))
    check("x.npy", expected)


# Rewriting a telescope's file. No library here reads these, so it is done as their owner would.


def unpacked(content):
    packed = np.frombuffer(content[-len(PACKED) :], "u1")
    return np.stack([packed & 15, packed >> 4], axis=1).tobytes()


def lower_band(content):
    spectra = np.frombuffer(content[-SPECTRA.size :], "u1").reshape(SPECTRA.shape)
    return spectra[:, :100].tobytes()


def big_endian():
    def text(word):
        return struct.pack(">i", len(word)) + word

    keys = [text(b"nchans"), struct.pack(">i", 4), text(b"nbits"), struct.pack(">i", 16)]
    return b"".join([text(b"HEADER_START"), *keys, text(b"HEADER_END"), VALUES.byteswap()])


def little_endian(content):
    return filterbank(nbits=16, data=np.frombuffer(content[-len(SAMPLES) :], ">u2").byteswap().data)


def listed(channels, data):
    table = [("fchannel", 1400.0 + each) for each in range(channels)]
    return filterbank(*table, nchans=channels, fch1=None, foff=None, data=data)


def replacing(old, new):
    return lambda content: content.replace(old, new)


ONE_CHANNEL = {"NDIM": 1, "NPOL": 1, "NBIT": 8}
BAND, PART = SPECTRA.tobytes(), SPECTRA[:, :100].tobytes()
# The remedy: the file, its content, what the remedy does to that, and the samples.
REWRITES = {
    "Save it with nbits 8": (
        *("x.fil", filterbank(nbits=4, data=PACKED)),
        *(lambda old: filterbank(nbits=8, data=unpacked(old)), NIBBLES.tobytes()),
    ),
    "Save it as little-endian": ("x.fil", big_endian, little_endian, SAMPLES),
    "Save it without that key": (
        *("x.fil", filterbank(gain=7)),
        *(replacing(b"\4\0\0\0gain\7\0\0\0", b""), SAMPLES),
    ),
    "each IF.* Save a part of its band": (
        *("x.fil", filterbank(nchans=65_537, data=BAND)),
        *(lambda old: filterbank(nchans=100, data=lower_band(old)), PART),
    ),
    "frequencies. Save a part of its band": (
        *("x.fil", lambda: listed(32_769, SPECTRA[0, :32_769].tobytes())),
        *(lambda old: listed(100, old[-32_769:][:100]), BAND[:100]),
    ),
    "polarisation.* Save a part of its band": (
        *("x.dada", dada(data=BAND, NCHAN=65_537, OBS_OFFSET=0, **ONE_CHANNEL)),
        *(lambda old: dada(data=lower_band(old), NCHAN=100, OBS_OFFSET=0, **ONE_CHANNEL), PART),
    ),
    "Unpack its samples .* set NBIT, FILE_SIZE and OBS_OFFSET": (
        *("x.dada", dada(data=PACKED, NBIT=4, OBS_OFFSET=80)),
        *(lambda old: dada(data=unpacked(old), NBIT=8, OBS_OFFSET=160), NIBBLES.tobytes()),
    ),
    "Correct it, keeping its length": (
        *("x.dada", dada(TSAMP="0,5")),
        *(replacing(b"0,5", b"0.5"), SAMPLES),
    ),
    "Correct its start time or its sample rate": (
        *("x.dada", dada(TSAMP="5e+21")),
        *(replacing(b"5e+21", b"5e-01"), SAMPLES),
    ),
}


@pytest.mark.parametrize("words", REWRITES)
def test_rewrite_it(refusal, check, words):
    path, content, change, expected = REWRITES[words]
    refusal(path, content, words)
    Path(path).write_bytes(change(Path(path).read_bytes()))
    check(path, expected)


# Fetching what is whole.

PAYLOADS = [SAMPLES[:120], SAMPLES[120:]]
CAPTURE = captures.capture(captures.sent(PAYLOADS))
MARKS = "x.cs16.marks.jsonl"
ORIGINALS = {
    "x.npy": NPY,
    "x.wav": WAV,
    "x.dada": dada(),
    "x.fil": filterbank(),
    "x.sigmf": tar(SIGMF),
    "x.pcap": CAPTURE,
    "x.cs16": SAMPLES,
}
# The cause and the remedy: the file, and what came in place of its original.
BAD_COPIES = {
    "npy header.* Copy or save it again": ("x.npy", NPY[:40]),
    "its shape .* Copy or save it again": ("x.npy", NPY[:-1]),
    "does not start as a RIFF.* Copy it again": ("x.wav", bytes(12) + WAV[12:]),
    "no whole chunk.* Copy it again": ("x.wav", WAV[:30]),
    "no data chunk. Copy it again": ("x.wav", wav(FMT)),
    "two different fmt chunks. Copy it again": ("x.wav", wav(FMT, fmt(5), DATA)),
    "damaged fmt chunk.* Copy it again": ("x.wav", WAV[:22] + b"\0" + WAV[23:]),
    "into a row of 4. Copy it again": ("x.wav", wav(FMT, chunk(b"data", bytes(6)), DATA)),
    "are no chunk. Copy it again": ("x.wav", wav(FMT, DATA, chunk(b"LIST", b""), b"\xff" * 99)),
    "inside its 512-byte header. Copy it again": ("x.dada", dada()[:300]),
    "no HDR_SIZE. Copy it again": ("x.dada", b""),
    "FILE_SIZE says 240. Copy it again": ("x.dada", dada() + SAMPLES),
    "filterbank header: .* Copy it again": ("x.fil", filterbank()[:50]),
    "needs nbits.* Copy or save it again": ("x.fil", filterbank(nbits=None)),
    "Read the filterbank that it was made from": ("x.fil", filterbank(data_type=3)),
    "archive .* damaged.* Copy it again": ("x.sigmf", tar(SIGMF)[:1600]),
    "Copy or make it again": ("x.sigmf", tar({META: meta()})),
    "record at byte.* Copy it again": ("x.pcap", CAPTURE[:-1]),
    "LFS pointer.* Download the recording": ("x.cs16", b"version https://git-lfs.github.com/"),
    "web page.* Download the recording": ("x.cs16", b"<!DOCTYPE html><html>Not found</html>"),
}


@pytest.mark.parametrize("words", BAD_COPIES)
def test_copy_it_again(refusal, check, words):
    path, content = BAD_COPIES[words]
    options = {"format": "ci8"} if path == "x.pcap" else {}
    refusal(path, content, words, **options)
    Path(path).write_bytes(ORIGINALS[path])
    check(path, SAMPLES, **options)


HASHED = meta(core_sha512=hashlib.sha512(SAMPLES).hexdigest())
COUNTED, CUT = meta(ipcpipe_rows=60), SAMPLES[:80]
MARKED = {"x.cs16": SAMPLES, MARKS: b"\0\0\0\n"}
# The files, of which the first is named; the remedy; the files that it changes; the samples.
COMPANIONS = [
    ({META: meta()}, "Keep both files", {DATASET: SAMPLES}, SAMPLES),
    ({DATASET: SAMPLES}, "Keep both files", {META: meta()}, SAMPLES),
    ({META: meta(core_dataset="y.bin")}, "Keep both files", {"y.bin": SAMPLES}, SAMPLES),
    (SIGMF | {META: meta()[:-1]}, "not valid SigMF.* Correct it", {META: meta()}, SAMPLES),
    ({META: meta(50), DATASET: CUT}, "last capture.* Copy it again", {DATASET: SAMPLES}, SAMPLES),
    ({META: HASHED, DATASET: CUT}, "sha512.* Copy it again", {DATASET: SAMPLES}, SAMPLES),
    ({META: HASHED, DATASET: CUT}, "sha512.* remove that key", {META: meta()}, CUT),
    ({META: COUNTED, DATASET: CUT}, "recorded. Copy it again", {DATASET: SAMPLES}, SAMPLES),
    ({META: COUNTED, DATASET: CUT}, "remove ipcpipe:rows", {META: meta()}, CUT),
    (MARKED, "Copy the file again", {MARKS: b'{"row": 9, "dropped_rows": 5}\n'}, SAMPLES),
    (MARKED, "move it away", {MARKS: None}, SAMPLES),
]


def lay_out(files):
    for path, content in files.items():
        if content is None:
            os.rename(path, "away")
        else:
            Path(path).write_bytes(content)


@pytest.mark.parametrize("case", COMPANIONS, ids=lambda case: case[1])
def test_mend_a_recording_of_two_files(refusal, check, case):
    files, words, changes, expected = case
    lay_out(files)
    path = next(iter(files))
    refusal(path, files[path], words)
    lay_out(changes)
    check(path, expected)


def test_name_one_recording_of_a_collection(refusal, check):
    lay_out(SIGMF)
    collection = b'{"collection": {"core:streams": [{"name": "x"}]}}'
    refusal("x.sigmf-collection", collection, "Name one of its recordings")
    check(META, SAMPLES)


def test_save_a_pipe_to_a_file_first(name, check):
    os.mkfifo("pipe.wav")
    with pytest.raises(Failure, match="Save it to a file first"):
        replay(name, "pipe.wav")
    with open(os.open("pipe.wav", os.O_RDWR), "r+b", 0) as pipe:
        pipe.write(WAV)
        Path("x.wav").write_bytes(pipe.read(len(WAV)))
    check("x.wav", SAMPLES)


def test_replay_a_file_that_nothing_is_writing(check):
    Path("x.cs16").write_bytes(SAMPLES)
    with closing(open_source("x.cs16", Options())) as source, open("x.cs16", "wb") as rewriting:
        with pytest.raises(Failure, match="Replay a file that nothing is writing"):
            source.run(packets.Collector(source.info, 100))
        rewriting.write(SAMPLES[::-1])
    check("x.cs16", SAMPLES[::-1])


# Capturing again.

ISOLATED = ["unshare", "--net", "--pid", "--fork", "--kill-child"]
CAPTURING = """
import socket, subprocess, sys
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
line = ["tcpdump", "-Z", "root", "--immediate-mode", "-c", "2", *sys.argv[1:], "udp"]
with subprocess.Popen(line, stderr=subprocess.PIPE) as tcpdump:
    any(b"listening on" in said for said in tcpdump.stderr)
    sender = socket.socket(type=socket.SOCK_DGRAM)
    for _ in range(2):
        sender.sendto(sys.stdin.buffer.read(120), ("127.0.0.1", 5000))
sys.exit(tcpdump.returncode)
"""


def tcpdump(flags):
    """What it prints, as it sees SAMPLES on the loopback of a network namespace of its own."""
    probe = [*ISOLATED, "sh", "-c", "ip link set lo up && tcpdump --version"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs root, unshare, tcpdump and iproute2")
    line = [*ISOLATED, sys.executable, "-S", "-c", CAPTURING, *flags.split()]
    done = subprocess.run(line, input=SAMPLES, stdout=subprocess.PIPE, check=True, timeout=30)
    return done.stdout


RECAPTURES = {
    "-w FILE": (lambda: tcpdump("-n -i lo"), "-i lo -w FILE"),
    "-s 0": (lambda: tcpdump("-i lo -s 96 -w -"), "-i lo -s 0 -w FILE"),
    "-i any": (captures.capture(captures.sent(PAYLOADS), link=105), "-i any -w FILE"),
    "-B 65536": (
        captures.capture(
            each for n, each in enumerate(captures.sent(PAYLOADS * 2, most=48)) if n not in (3, 5)
        ),
        "-i lo -B 65536 -w FILE",
    ),
}


@pytest.mark.parametrize("flag", RECAPTURES)
def test_capture_it_again(refusal, check, flag):
    content, flags = RECAPTURES[flag]
    refusal("x.pcap", content, f"`tcpdump {flag}`", format="ci8")
    tcpdump(flags)
    check("FILE", SAMPLES, format="ci8")


def test_cut_a_capture_with_editcap(refusal, check):
    before = [packets.context(), *map(packets.data, range(20))]
    after = [packets.context(200, rate=packets.RATE // 2)]
    after += [packets.data(n, row=200 + 2 * packets.ROWS * (n - 20)) for n in range(20, 40)]
    content = packets.write_pcap(Path("x.pcap"), before + after).read_bytes()
    refusal("x.pcap", content, "editcap", framing="vita49")
    run("editcap", "x.pcap", "new.pcap", f"1-{len(before)}")
    expected = np.arange(21, 41, dtype="i2").repeat(2 * packets.ROWS).reshape(-1, 2)
    check("new.pcap", expected, framing="vita49")
