import fcntl
import gzip
import io
import os
import subprocess
import termios
import wave
from contextlib import closing

import numpy as np
import pytest

import ipcpipe
from ipcpipe_services.options import Options
from ipcpipe_services.outcome import BadUsage
from ipcpipe_services.sources import open_source, pipe
from tests.support.replay import replay
from tests.support.rings import wait_until
from tests.support.senders import Producing, needs

SAMPLES = np.random.default_rng(1).integers(-999, 999, 3000, "<i2")


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


def feed(writer, data):
    """Returns once the source has taken it, so that the next bytes come in a read of their own."""
    writer.write(data)
    wait_until(lambda: fcntl.ioctl(writer, termios.FIONREAD, bytes(4)) == bytes(4))


def through(name, fifo, data, **options):
    with Producing(name, fifo, **options) as run:
        fifo.write_bytes(data)
        return run.end()


@pytest.mark.parametrize(
    ("options", "dtype", "shape"),
    [
        (dict(shape="5,4,3", dtype="uint8"), "u1", (5, 4, 3)),
        (dict(shape="(5, 6)", dtype=">u2"), ">u2", (5, 6)),
        (dict(shape="5x6", dtype="float16"), "f2", (5, 6)),
        (dict(shape="15", dtype="int64"), "i8", (15,)),
        (dict(shape="3,5", format="ci16_be"), ">i2", (3, 5, 2)),
        (dict(dtype="uint16", channels=3), "u2", (3,)),
    ],
)
def test_a_row_is_one_frame(name, fifo, options, dtype, shape):
    run = through(name, fifo, SAMPLES.tobytes(), **options)
    np.testing.assert_array_equal(run.samples, SAMPLES.view(dtype).reshape(-1, *shape))
    assert run.samples.dtype == np.dtype(dtype).newbyteorder("=")
    assert (run.is_clean, run.failure) == (True, None)


def test_a_frame_may_be_larger_than_the_default_block(name, fifo):
    frames = np.random.default_rng(2).integers(0, 255, (2, 720, 1280, 3), "u1")
    run = through(name, fifo, frames.tobytes(), shape="720,1280,3", dtype="uint8")
    assert np.array_equal(run.samples, frames)


def test_a_pause_within_a_frame_shifts_no_later_one(name, fifo):
    data = SAMPLES.tobytes() * 3
    with Producing(name, fifo, shape="50,30", dtype=">u2", flush_after=0) as run:
        with fifo.open("wb", 0) as writer:
            for start, end in ((0, 7001), (7001, 7002), (7002, 11999), (11999, 17999)):
                feed(writer, data[start:end])
                run.read_rows(end // 3000)
        run.end()
    assert run.samples.astype(">u2").tobytes() == data[:15000]
    assert "2999 bytes into a row of 3000" in run.failure
    assert "--shape" in run.failure


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (dict(shape="4,4"), "Give --dtype"),
        (dict(shape="4,4", dtype="uint8", format="cu8"), "only one"),
        (dict(shape="4,4", dtype="uint8", channels=2), "only one"),
        *((dict(dtype=each), "width in bits") for each in ("u8", "float", "O", "rgb24", "2i4")),
        *(
            (dict(dtype="uint8", shape=each), "480,640,3")
            for each in ("", "4,0", "-4", "4.5", "1," * 9, "99999,99999", "9" * 5000)
        ),
    ],
)
def test_frames_that_are_not_clear_are_refused(fifo, options, words):
    with pytest.raises(BadUsage, match=words):
        open_source(str(fifo), Options(**options))


@pytest.mark.parametrize(
    ("options", "is_live"),
    [
        ({}, False),
        (dict(when_full="wait", start_time=10**18), False),
        (dict(when_full="drop"), True),
        (dict(start_time="now"), True),
    ],
)
def test_a_pipe_is_live_only_if_the_user_says_so(fifo, options, is_live):
    with closing(open_source(str(fifo), Options(format="cu8", **options))) as source:
        assert source.info.metadata.get("live", False) is is_live


def test_a_full_ring_drops_whole_frames_and_counts_them(name, fifo, caplog):
    frames = np.arange(1000 * 600, dtype="u4").reshape(1000, 20, 30)  # More than a pipe holds.
    options = dict(shape="20,30", dtype="uint32", when_full="drop", block_bytes=4800, slots=2)
    with Producing(name, fifo, **options) as run:
        with fifo.open("wb", 0) as writer:
            feed(writer, frames[:900].tobytes() + frames[900].tobytes()[:7])
            run.receive(), run.receive()
            feed(writer, frames[900:].tobytes()[7:])
        run.end()
    for block in run.blocks:
        np.testing.assert_array_equal(block.array, frames[block.offset :][: len(block.array)])
    assert run.blocks[2].offset > 890
    assert run.summary["dropped_rows"] == run.reader.totals.dropped_rows == 1000 - len(run.samples)
    assert "rows dropped so far" in caplog.text


def test_other_sources_obey_when_full_or_refuse_it(tmp_path):
    (tmp_path / "x.cu8").write_bytes(bytes(8))
    for spec, obeyed, refused in (
        ("tone", "wait", "drop"),
        (str(tmp_path / "x.cu8"), "wait", "drop"),
        ("udp://127.0.0.1:0", "drop", "wait"),
    ):
        open_source(spec, Options(format="cu8", when_full=obeyed)).close()
        with pytest.raises(BadUsage, match="Leave out --when-full"):
            open_source(spec, Options(format="cu8", when_full=refused))


def test_a_file_on_standard_input_is_not_live(name, command):
    with open(__file__) as file:
        options = ["--source", "-", "--format", "ru8", "--when-full", "drop"]
        assert "is a file" in command("produce", name, *options, stdin=file).end().complaint(2)


def as_wav():
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(SAMPLES.tobytes())
    return file.getvalue()


def as_npy():
    np.save(file := io.BytesIO(), SAMPLES)
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "what"),
    [(as_wav(), "WAV"), (as_npy(), "npy"), (gzip.compress(SAMPLES.tobytes()), "gzip")],
    ids=["wav", "npy", "gzip"],
)
def test_a_header_in_pieces_is_refused_before_any_is_published(name, fifo, data, what, monkeypatch):
    monkeypatch.setattr(pipe, "_HEAD_SILENCE_SECONDS", 60)  # However busy the machine is.
    monkeypatch.setattr(pipe, "_HEAD_SECONDS", 60)
    with Producing(name, fifo, format="ri16_le", block_bytes=2, flush_after=0) as run:
        with fifo.open("wb", 0) as writer:
            for piece in (data[:1], data[1:3], data[3:5], data[5:]):
                feed(writer, piece)
        run.end()
    assert (run.blocks, run.is_clean) == ([], False)
    assert what in run.failure


def test_a_header_that_comes_too_slowly_still_aborts_the_ring(name, fifo, monkeypatch):
    monkeypatch.setattr(pipe, "_HEAD_SILENCE_SECONDS", 0)
    with Producing(name, fifo, format="ri16_le", flush_after=0) as run:
        with fifo.open("wb", 0) as writer:
            writer.write(as_wav()[:2])
            run.receive()
            writer.write(as_wav()[2:])
        with pytest.raises(ipcpipe.WriterLost):
            run.receive()


def test_a_refused_container_can_be_saved_or_forced(name, fifo, tmp_path):
    failure = through(name, fifo, as_wav(), format="ri16_le").failure
    assert "save it and give --source the file" in failure
    (tmp_path / "saved").write_bytes(as_wav())
    assert replay(name, tmp_path / "saved").samples.tobytes() == SAMPLES.tobytes()
    assert "--file-format raw" in failure
    assert through(name, fifo, as_wav(), format="ri16_le", file_format="raw").data == as_wav()


@needs("sox")
def test_a_refused_containers_writer_can_send_raw_samples(name, fifo, tmp_path):
    (tmp_path / "x.wav").write_bytes(as_wav())

    def sent_as(kind):
        data = subprocess.check_output(["sox", tmp_path / "x.wav", "-t", kind, "-"])
        return through(name, fifo, data, format="ri16_le")

    assert "Have its writer send raw samples" in sent_as("au").failure
    assert sent_as("raw").data == SAMPLES.tobytes()
