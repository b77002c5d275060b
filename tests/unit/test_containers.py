"""A container is never read as bare samples, and bare samples are never taken for one."""

import bz2
import gzip
import io
import lzma
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pytest
import scipy.io
import soundfile

from ipcpipe_services import formats
from ipcpipe_services.outcome import Failure
from tests.support.commands import recording
from tests.support.fuzz import file_reader, fuzz
from tests.support.replay import replay
from tests.support.wav_files import SAMPLES, run

VALUES = np.frombuffer(SAMPLES, "<i2").reshape(-1, 2)


@pytest.fixture
def read(name, tmp_path):
    def read(content, filename="x.raw", **options):
        (tmp_path / filename).write_bytes(content)
        return replay(name, tmp_path / filename, **{"rows": 1024} | options).samples.tobytes()

    return read


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def tar(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        member = tarfile.TarInfo("x.cs16")
        member.size = len(SAMPLES)
        archive.addfile(member, io.BytesIO(SAMPLES))


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("x.cs16", SAMPLES)


def sound(container, **how):
    return saved(lambda file: soundfile.write(file, VALUES, 8000, format=container, **how))


def cards(**keys):
    return "".join(f"{key:<8}= {value:>20}".ljust(80) for key, value in keys.items()).encode()


def vdif(frames, threads=1, prefix=0, legacy=False, silent=False):
    rng, nbytes, parts = np.random.default_rng(0), 1024 + (16 if legacy else 32), []
    for number in range(frames):
        (second, frame), thread = divmod(98 + number // threads, 100), number % threads
        words = (legacy << 30 | 5000 + second, 40 << 24 | frame, 1 << 29 | nbytes // 8)
        header = struct.pack("<4I", *words, 1 << 26 | thread << 16 | 0x4566)
        parts += [number.to_bytes(8, "little")[:prefix], header.ljust(nbytes - 1024, b"\0")]
        parts.append(bytes(1024) if silent else rng.bytes(1024))
    return b"".join(parts)


CONTAINERS = [
    ("gzip", gzip.compress(SAMPLES)),
    ("bzip2", bz2.compress(SAMPLES)),
    ("xz", lzma.compress(SAMPLES)),
    ("LZMA", lzma.compress(SAMPLES, lzma.FORMAT_ALONE)),
    ("tar", saved(tar)),
    ("zip", saved(zipped)),
    (".npz", saved(lambda file: np.savez(file, VALUES))),
    ("MATLAB", saved(lambda file: scipy.io.savemat(file, {"x": VALUES}))),
    ("pickle", pickle.dumps(VALUES, 4)),
    ("HDF5", b"\x89HDF\r\n\x1a\n" + SAMPLES),
    ("HDF5", bytes(1024) + b"\x89HDF\r\n\x1a\n" + SAMPLES),
    ("FITS", cards(SIMPLE="T", BITPIX=8) + SAMPLES),
    ("GUPPI", cards(BACKEND="'GUPPI'", NBITS=8) + SAMPLES),
    ("Mark 5B", b"\xed\xde\xad\xab" + SAMPLES),
    ("VDIF", vdif(2)),
    ("VDIF", vdif(20, threads=4)),
    ("VDIF", vdif(20, prefix=8)),
    ("VDIF", vdif(20, legacy=True)),
    ("VDIF", vdif(20, silent=True)),
    *((what, sound(what)) for what in ("FLAC", "AIFF", "AU", "CAF", "NIST")),
    ("Wave64", sound("W64")),
    ("RIFX", sound("WAV", endian="BIG")),
    ("Git LFS", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n"),
    ("web page", b"\n<!DOCTYPE html><html>Not found</html>"),
]


@pytest.mark.parametrize(("what", "content"), CONTAINERS, ids=[each[0] for each in CONTAINERS])
def test_a_container_is_refused_by_name_until_raw_is_forced(read, what, content):
    for filename in ("x.raw", "x.cu8", "x.wav"):
        with pytest.raises(
            Failure, match=f"{what}.*(does not read|its own samples).*--file-format raw"
        ):
            read(content, filename, format="ru8")
    assert what in formats.recognise(content, None)[1]
    assert read(content, format="ru8", file_format="raw") == content


@pytest.mark.parametrize(
    ("sample", "what"),
    [
        ("SAMPLE_VDIF", "VDIF"),
        ("SAMPLE_VLBI_VDIF", "VDIF"),
        ("SAMPLE_MWA_VDIF", "VDIF"),
        ("SAMPLE_AROCHIME_VDIF", "VDIF"),
        ("SAMPLE_BPS1_VDIF", "VDIF"),
        ("SAMPLE_MARK5B", "Mark 5B"),
        ("SAMPLE_PUPPI", "GUPPI"),
        ("SAMPLE_VEGAS", "GUPPI"),
        ("SAMPLE_BLC", "GUPPI"),
    ],
)
def test_real_telescope_files_are_recognised(sample, what):
    from baseband import data

    with open(getattr(data, sample), "rb") as file:
        assert what in formats.recognise(file.read(1 << 17), None)[1]


def test_what_has_no_signature_is_refused_by_its_name(read):
    with pytest.raises(Failure, match="named as Mark 4"):
        read(SAMPLES, "x.M4", format="ru8")
    assert read(SAMPLES, "x.M4", format="ru8", file_format="raw") == SAMPLES


def as_npy(content):
    return saved(lambda file: np.save(file, scipy.io.loadmat(io.BytesIO(content))["x"].copy()))


@pytest.mark.parametrize(
    ("content", "remedy", "follow"),
    [
        (gzip.compress(SAMPLES), "Decompress it", gzip.decompress),
        (saved(tar), "Unpack it", lambda given: run("tar", "xO", given=given)),
        (dict(CONTAINERS)["MATLAB"], "save them as .npy", as_npy),
        (sound("AU"), "with sox", lambda given: run("sox", "-", "-t", "wav", "-", given=given)),
        (
            b"RTL0" + struct.pack(">II", 5, 29) + SAMPLES,
            "tail -c .13",
            lambda given: run("tail", "-c", "+13", given=given),
        ),
    ],
    ids=["decompress", "unpack", "npy", "sox", "tail"],
)
def test_each_remedy_gives_the_samples(read, content, remedy, follow):
    with pytest.raises(Failure, match=remedy):
        read(content, "x.cs16")
    assert read(follow(content), "x.cs16") == SAMPLES


def signals(rng, count):
    steps = np.arange(count)
    yield np.zeros(count)
    for size in (1, 5, 40, 3000):
        noise, level = rng.standard_normal(count), rng.integers(0, 200)
        yield size * noise
        yield level + size * noise
        yield level + size * np.sin(2 * np.pi * steps / rng.integers(2, 64))
        yield size * noise * (rng.random(count) < 0.05)
        yield level + steps // size
        yield steps % (size + level) + noise.round()


def test_ordinary_samples_are_never_taken_for_a_container():
    rng = np.random.default_rng(0)
    for count in (64, 1000, 20_000) * 2:
        for signal in signals(rng, count):
            for dtype in ("u1", "<i2", ">i2", "<i4", "<i8", "<f4", "<f8"):
                values = signal if "f" in dtype else signal.astype("i8")
                assert formats.recognise(values.astype(dtype).tobytes(), None) is None


def test_no_part_of_a_real_recording_is_taken_for_a_container():
    content = recording("modes1.cu8").read_bytes()
    assert not any(formats.recognise(content[at:][:4096], None) for at in range(0, 700_000, 2002))


def test_fuzz(tmp_path):
    parse = file_reader(tmp_path / "x.raw", format="ru8")
    words = [content[:40] for _, content in CONTAINERS]
    outcomes = fuzz(parse, [SAMPLES, vdif(1)], words=words, within=8)
    assert outcomes["read"] > 10 < outcomes["refused"]
