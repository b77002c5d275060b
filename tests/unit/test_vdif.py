"""VDIF from files, captures and sockets, judged by baseband."""

from datetime import UTC, datetime
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.time import Time
from astropy.utils import iers
from baseband import data as real
from baseband import vdif

from ipcpipe_services.outcome import BadUsage, Failure
from ipcpipe_services.source import IncompleteInput
from tests.support.inputs import cell, check_counts, frame, listening, replay
from tests.support.packets import write_pcap

iers.conf.auto_download = False
START = (int(datetime(2020, 1, 1, tzinfo=UTC).timestamp()) + 5000) * 10**9
LEVELS = {
    1: np.array([-1.0, 1]),
    2: np.array([-3.316505, -1, 1, 3.316505]),
    4: (np.arange(16) - 8) / 2.95,
    8: (np.arange(256) - 127.5) / 35.5,
}


def unix_ns(time):
    time.precision = 9
    return int(np.datetime64(time.utc.isot, "ns").astype("i8"))


def check_against_baseband(path, sample_rate=None):
    """Code for code, and to the nanosecond."""
    blocks = replay(path, sample_rate=sample_rate)
    rows, mask = blocks.rows_and_mask
    rate = {"sample_rate": sample_rate * u.Hz} if sample_rate else {}
    with vdif.open(path, "rs", squeeze=False, **rate) as file:
        theirs, bits = file.read(), file.bps
        assert blocks.info.sample_rate == file.sample_rate.to_value(u.Hz)
        for block in blocks.blocks:
            file.seek(block.offset)
            assert abs(block.time_ns - unix_ns(file.time)) <= 1
    theirs = np.stack([theirs.real, theirs.imag], -1) if np.iscomplexobj(theirs) else theirs
    codes = np.abs(theirs[..., None] - LEVELS[bits].astype("f4")).argmin(axis=-1)
    assert np.array_equal(rows, (2 * codes - (2**bits - 1)).reshape(rows.shape))
    assert rows.dtype == ("i2" if bits == 8 else "i1")
    assert not mask.any()


@pytest.mark.parametrize(
    ("sample", "rate"),
    [("VDIF", None), ("MWA_VDIF", 1.28e6), ("AROCHIME_VDIF", 390625), ("BPS1_VDIF", 8e6)],
)
def test_basebands_own_samples(sample, rate):
    check_against_baseband(getattr(real, f"SAMPLE_{sample}"), rate)


def test_basebands_corrupt_samples(logged):
    with pytest.raises(Failure, match="VDIF"):
        replay(real.SAMPLE_DRAO_CORRUPT)
    blocks, mended = replay(real.SAMPLE_VLBI_VDIF), replay(real.SAMPLE_VDIF)
    (rows, mask), right = blocks.rows_and_mask, mended.rows_and_mask[0]
    assert mask.sum(axis=1).tolist() == [4, 4]
    assert np.array_equal(rows, right * ~mask[0])
    assert "marked as missing" in logged.text


@pytest.mark.parametrize(
    ("bits", "is_complex", "channels", "threads", "edv", "start"),
    [
        (1, False, 1, 1, 0, "2005-12-31T20:00:00.8"),
        (2, False, 4, 3, False, "2012-03-01T00:00:00.8"),
        (2, True, 1, 2, 1, "2016-12-31T23:59:50.8"),
        (4, True, 2, 1, 0, "2021-06-30T23:59:59.8"),
        (8, False, 1, 4, 1, "2024-02-29T12:00:00.8"),
    ],
)
def test_files_that_baseband_writes(tmp_path, bits, is_complex, channels, threads, edv, start):
    rng, path, shape = np.random.default_rng(1), tmp_path / "x.vdif", (25 * 6400, threads, channels)
    samples = rng.choice(LEVELS[bits], shape) + (
        1j * rng.choice(LEVELS[bits], shape) if is_complex else 0
    )
    how = dict(bps=bits, complex_data=is_complex, nchan=channels, nthread=threads, edv=edv)
    with vdif.open(
        path,
        "ws",
        sample_rate=64 * u.kHz,
        samples_per_frame=6400,
        time=Time(start),
        squeeze=False,
        **how,
    ) as file:
        file.write(samples)
    check_against_baseband(path)


def test_an_old_epochs_seconds_count_the_leaps(tmp_path):
    how = dict(edv=0, bps=2, nchan=1, samples_per_frame=6400, sample_rate=64 * u.kHz)
    header = vdif.VDIFHeader.fromvalues(ref_epoch=3, seconds=600_000_000, **how)
    with vdif.open(tmp_path / "x.vdif", "ws", header0=header, sample_rate=64 * u.kHz) as file:
        file.write(np.ones(12 * 6400))
    check_against_baseband(tmp_path / "x.vdif")


def frames(numbers, threads=(0, 1), **how):
    return [frame(number, thread, **how) for number in numbers for thread in threads]


def saved(tmp_path, packets, name="x.vdif"):
    (tmp_path / name).write_bytes(b"".join(packets))
    return tmp_path / name


@pytest.mark.parametrize("way", ["file", "capture", "socket"])
@pytest.mark.parametrize("how", [{}, {"legacy": True}, {"vtp": True}], ids=str)
def test_each_way_in(way, how, tmp_path, logged):
    packets = frames(range(90, 120), (5, 2), **how)
    packets[7] = frame(93, 2, flagged=True, **how)
    del packets[20]
    options = dict(framing="vdif", layout="packets")
    if way == "socket":
        with listening(logged, **options) as listener:
            listener.send(packets)
            listener.wait_for_steps(30)
        blocks = listener.end()
    else:
        path = (
            saved(tmp_path, packets, "x.bin")
            if way == "file"
            else write_pcap(tmp_path / "x.pcap", packets)
        )
        blocks = replay(path, **options)
    assert blocks.check_cells((2, 5), first=90) == [(93, 2), (100, 5)]
    assert [each.time_ns for each in blocks.blocks] == [
        START + (90 + each.offset) * 10**7 for each in blocks.blocks
    ]
    packed = {"encoding": "vdif", "bits": 8, "channels": 1, "complex": False, "sample_rate": 6400}
    assert (blocks.info.sample_rate, blocks.info.extras["packed"]) == (100, packed)
    assert (blocks.summary["flagged_packets"], blocks.summary["missing_packets"]) == (1, 1)
    check_counts(blocks.summary, blocks)


def test_a_gaps_zeros_are_silence(tmp_path):
    rows, mask = replay(saved(tmp_path, frames([98, 99, 100, 102], [0]))).rows_and_mask
    assert mask[:, 0].tolist() == [False, False, False, True, False]
    assert not rows[192:256].any()
    assert np.array_equal(rows[256:, 0], 2 * cell(102, 0, 64).astype(int) - 255)


def test_threads_may_come_one_after_another(tmp_path):
    path = saved(tmp_path, frames(range(600), [3]) + frames(range(600), [1]))
    assert replay(path, layout="packets").check_cells((1, 3)) == []
    chosen = replay(path, layout="packets", framing="vdif:threads=3")
    assert (chosen.check_cells([3]), chosen.summary["other_packets"]) == ([], 600)


def test_several_files_are_one_run_of_frames(tmp_path):
    saved(tmp_path, frames(range(90, 96))[:-1], "a1.vdif")
    saved(tmp_path, frames(range(95, 99))[1:], "a2.vdif")
    saved(tmp_path, frames(range(99, 103), (1, 2)) + frames([105]), "a3.vdif")
    blocks = replay(tmp_path / "a*.vdif", layout="packets", framing="vdif:threads=0-1")
    lacking = [(n, 0) for n in range(99, 103)] + [(n, i) for n in (103, 104) for i in (0, 1)]
    assert (blocks.check_cells((0, 1), first=90), blocks.offset) == (lacking, 16)
    assert (blocks.summary["files"], blocks.info.sample_rate) == (3, 100)


@pytest.mark.parametrize("how", ["flagged", "lost"])
def test_the_end_of_one_second_does_not_decide_the_rate(tmp_path, how):
    last = frames(range(90, 100), flagged=True) if how == "flagged" else []
    later = frames(range(100, 110 if how == "flagged" else 310))
    blocks = replay(saved(tmp_path, frames(range(80, 90)) + last + later), layout="packets")
    assert (blocks.info.sample_rate, len(blocks.check_cells((0, 1), first=80))) == (100, 20)


def test_stations_that_share_a_thread_are_inputs_of_their_own(tmp_path):
    stations = [int.from_bytes(b"Ef"), 7]
    path = saved(
        tmp_path, [frame(n, station=s, like=s % 9) for n in range(90, 110) for s in stations]
    )
    blocks = replay(path, layout="packets")
    assert (blocks.info.inputs, blocks.check_cells([7, stations[0] % 9], first=90)) == (
        ("7/0", "Ef/0"),
        [],
    )
    assert replay(path, framing="vdif:stations=Ef").info.inputs == ("Ef/0",)


def test_no_rate_or_time_is_invented(tmp_path):
    blocks = replay(saved(tmp_path, frames(range(3, 9))))
    assert (blocks.info.sample_rate, blocks.blocks[0].time_ns, blocks.offset) == (None, None, 384)


@pytest.mark.parametrize(
    ("damage", "lacking"),
    [
        (lambda data: data[:1000] + data[1010:], [(5, 0)]),
        (lambda data: data[:1000] + b"extra" + data[1000:], [(5, 0)]),
        (lambda data: data[:1000] + data[1200:], [(5, 0), (5, 1), (6, 0)]),
        (lambda data: data[:960] + b"\x44\x33\x22\x11" * 48 + data[1152:], [(5, 0), (5, 1)]),
        (lambda data: data[:-10], [(119, 1)]),
    ],
    ids=["bytes lost", "bytes added", "frames cut", "fill pattern", "cut short"],
)
def test_damage_is_a_counted_gap(tmp_path, damage, lacking):
    blocks = replay(saved(tmp_path, [damage(b"".join(frames(range(120))))]), layout="packets")
    assert (blocks.check_cells((0, 1)), blocks.offset) == (lacking, 120)
    assert blocks.summary["bad_packets"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sample_rate": 1000}, Failure, "not a whole number of frames"),
        ({"sample_rate": 3200}, (IncompleteInput, Failure), "the rate is wrong"),
        ({"format": "ri8"}, BadUsage, "states its own samples"),
        ({"framing": "vdif:threads=7-9"}, Failure, "These are of 0, 1"),
        ({"framing": "vdif:threads=1024"}, BadUsage, "from 0 to 0x3ff"),
        ({"framing": "spead"}, BadUsage, "is a VDIF file"),
    ],
)
def test_a_mistake_is_named(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        replay(saved(tmp_path, frames(range(120))), **options)


@pytest.mark.parametrize(
    "content", [b"", b"text" * 100, Path(real.SAMPLE_VDIF).read_bytes()[100:]], ids=len
)
def test_what_is_not_vdif_is_refused(tmp_path, content):
    with pytest.raises(Failure, match="does not start with whole VDIF frames"):
        replay(saved(tmp_path, [content]))
