"""`spectrogram` against SciPy, and both spectral stages across gaps, restarts and retunes."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.signal

import ipcpipe
from ipcpipe.testing import run_stage
from ipcpipe_services.engine.inlet import Seat
from ipcpipe_services.engine.loop import StageRun
from ipcpipe_services.engine.plan import Plan
from ipcpipe_services.engine.turns import run_alone
from ipcpipe_services.frequency_axis import FrequencyAxis
from ipcpipe_services.node import Node
from ipcpipe_services.outcome import BadUsage
from ipcpipe_services.stages.record import Record
from ipcpipe_services.stages.spectrogram import Spectrogram
from ipcpipe_services.stages.spectrum import Spectrum
from ipcpipe_services.stopping import Stop
from tests.support.commands import recording
from tests.support.rings import wait_until

START_NS = 1_714_979_289 * 10**9
RATE, TUNED = 1000.0, {"datatype": "cf32_le", "sample_rate": 1000.0, "frequency": 100e6}
NFFT, AVERAGE, STRIDE, BLOCK = 16, 3, 24, 50


def expected(samples, rate, nfft=NFFT, average=AVERAGE):
    """`samples` is (row, channel), and the result (row, channel, bin)."""
    samples = samples.astype(np.result_type(samples, float))
    one_sided = not np.iscomplexobj(samples)
    freq, _, psd = scipy.signal.spectrogram(
        samples.T, rate, "hann", nfft, nfft // 2, detrend=False, return_onesided=one_sided
    )
    psd = psd[:, np.argsort(freq), : psd.shape[-1] // average * average]
    return psd.reshape(*psd.shape[:2], -1, average).mean(axis=-1).transpose(2, 0, 1)


def assert_same(found, wanted):
    assert found.shape == wanted.shape
    assert (np.abs(found - wanted).max(axis=-1) <= 1e-4 * wanted.max(axis=-1)).all()


def noise(rows, channels=1):
    parts = np.random.default_rng(rows).standard_normal((rows, 2 * channels))
    return parts.astype("f4").view("c8")


@pytest.mark.parametrize(
    ("file", "datatype", "stored", "header", "shape", "rate", "block_rows"),
    [
        ("modes1.cu8", "cu8", "u1", 0, (1, 2), 2e6, 50_000),
        ("sigmf_logo.sigmf-data", "ri16_le", "<i2", 0, (2,), 48e3, 5000),
        ("sample.dada", "ci8", "i1", 4096, (2, 2), 16e6, 300),
    ],
)
def test_a_real_recording(real_device, file, datatype, stored, header, shape, rate, block_rows):
    raw = np.fromfile(recording(file), stored, offset=header).reshape(-1, *shape)
    metadata = {"datatype": datatype, "sample_rate": rate}
    found = run_stage(
        Spectrogram, raw, block_rows=block_rows, device=real_device, metadata=metadata
    )
    samples = raw - (127.5 if datatype == "cu8" else 0.0)
    samples = samples.view(complex)[..., 0] if datatype[0] == "c" else samples
    assert_same(found, expected(samples, rate, 1024, 16))


@pytest.mark.parametrize(
    ("nfft", "average", "block_rows", "batch", "is_complex"),
    [
        (16, 3, 7, 1, True),  # Blocks shorter than a segment.
        (15, 1, 100, 1, False),
        (15, 4, 61, 3, True),  # A batch takes the GPU several passes.
        (8, 100, 1000, 1, False),  # The GPU's threads share an average.
        (2, 700, 1500, 1, True),
    ],
)
def test_block_edges_change_nothing(real_device, nfft, average, block_rows, batch, is_complex):
    samples = noise(12 * block_rows + 5, 3)
    samples = samples if is_complex else samples.real.copy()
    options = {"nfft": nfft, "average": average, "block_rows": block_rows, "batch": batch}
    found = run_stage(Spectrogram, samples, device=real_device, **options)
    assert_same(found, expected(samples, 1, nfft, average))


def send(writer, samples, marks=None, gaps=None):
    """The others are by the offset of a block."""
    offset = 0
    while offset < len(samples):
        if gap := (gaps or {}).get(offset):
            writer.skip(gap)
            offset += gap
        with writer.claim(timeout=30) as block:
            piece = samples[offset : offset + BLOCK]
            block.array[: len(piece)], block.rows = piece, len(piece)
            block.time_ns = START_NS + offset * 10**6
            block.metadata = dict((marks or {}).get(offset, {}))
            block.missing_rows = sum(rows for _, rows in block.metadata.get("missing", ()))
        offset += BLOCK


def run(stage, ring, to=None, **seat):
    plan = Plan("stage", stage, Seat(ring, "stage", timeout=30, **seat), to)
    return run_alone(StageRun(plan, Node(), Stop()).run())


def through(name, samples, device="cpu", metadata=TUNED, batch=1, sink=None, **news):
    """The stage is held back until all is sent, so that its batches are full."""
    stage, out = Spectrogram(NFFT, AVERAGE), f"{name}.out"
    shape = (BLOCK, *samples.shape[1:])
    with (
        ThreadPoolExecutor(1) as threads,
        ipcpipe.create(
            name, shape, samples.dtype, slots=32, metadata=metadata, device=device
        ) as rx,
    ):
        running = threads.submit(run, stage, name, out, batch=batch)
        rx.wait_for_readers(1, timeout=30)
        send(rx, samples, **news)
        with ThreadPoolExecutor(1) as closing:
            closing.submit(rx.close)
            found = run(sink, out, device="cpu") if sink else read(out)
        assert running.result(30).failure is None
    return found


def read(ring):
    fields = ("offset", "rows", "time_ns", "metadata", "missing_rows")
    with ipcpipe.attach(ring, device="cpu", timeout=30) as reader:
        blocks = [
            SimpleNamespace(
                array=block.array.copy(), **{key: getattr(block, key) for key in fields}
            )
            for block in reader
        ]
        return reader.metadata, blocks


@pytest.mark.parametrize("batch", [1, 5])
def test_no_row_crosses_a_retune_a_gap_or_a_restart(name, real_device, batch):
    samples = noise(900)
    marks = {
        150: {"frequency": 101e6},
        200: {"frequency": 101e6},  # No news.
        400: {"frequency": 102e6},
        750: {"sender_restarted": True},
    }
    metadata, blocks = through(name, samples, real_device, batch=batch, marks=marks, gaps={550: 50})
    stretches = [(0, 150, 100e6), (150, 400, 101e6), (400, 550, 102e6)]
    stretches += [(600, 750, 102e6), (750, 900, 102e6)]
    tunings = {
        row: frequency
        for start, stop, frequency in stretches
        for row in range(40)
        if start <= row * STRIDE and (row + 1) * STRIDE + NFFT // 2 <= stop
    }
    assert tunings == {
        block.offset + row: block.metadata["frequency"]
        for block in blocks
        for row in range(block.rows)
    }
    assert_same(np.concatenate([b.array for b in blocks]), expected(samples, RATE)[list(tunings)])
    assert all(block.time_ns == START_NS + block.offset * STRIDE * 10**6 for block in blocks)
    assert [b.offset for b in blocks if b.metadata.get("sender_restarted")] == [32]
    assert metadata["sample_rate"] == RATE / STRIDE


def test_a_row_is_missing_if_any_of_its_samples_was(name):
    # Row 4 starts at 96, and row 3 reaches to 104.
    _, blocks = through(name, noise(300), marks={100: {"missing": [[2, 1]]}})
    spans = [(b.offset + at, rows) for b in blocks for at, rows in b.metadata.get("missing", ())]
    assert [row for first, rows in spans for row in range(first, first + rows)] == [3, 4]
    assert sum(block.missing_rows for block in blocks) == 2


@pytest.mark.parametrize(
    ("metadata", "axis"),
    [
        ({"sample_rate": 160}, (16, -80, 10, True)),
        ({"sample_rate": 160, "bandwidth": -160}, (16, 80, -10, True)),
        ({"sample_rate": 160, "datatype": "rf32_le"}, (9, 0, 10, True)),
        ({"sample_rate": 160, "datatype": "rf32_le", "bandwidth": 80}, (9, -40, 10, True)),
        ({}, (16, -0.5, 1 / 16, False)),
    ],
)
def test_the_axis_has_only_what_the_input_states(name, metadata, axis):
    samples = noise(100).real.copy() if "datatype" in metadata else noise(100)
    found, blocks = through(name, samples, metadata=metadata)
    assert FrequencyAxis.stated_in(found, axis[0]) == FrequencyAxis(*axis)
    assert FrequencyAxis.stated_in(found, 4) is None
    assert ("sample_rate" in found) == ("sample_rate" in metadata)
    assert not any("frequency" in each for each in (found, *(b.metadata for b in blocks)))


@pytest.mark.long  # `your` takes seconds to import.
def test_a_filterbank_reader_finds_the_axes_of_each_tuning(name, tmp_path):
    from your.formats.pysigproc import SigprocFile

    tone = np.exp(2j * np.pi * 125 * np.arange(600) / RATE)[:, None]
    samples = (noise(600, 4) + 10 * tone).astype("c8")
    sink = Record(tmp_path / "x.fil")
    assert through(name, samples, sink=sink, marks={300: {"frequency": 101e6}}).failure is None
    for path, megahertz, rows in [("x.fil", 100, range(12)), ("x.1.fil", 101, range(13, 24))]:
        file = SigprocFile(str(tmp_path / path))
        with file.fp:
            spectra = file.get_data(0, int(file.nspectra()), npoln=4)
        assert (file.nifs, file.nchans, file.tsamp) == (4, NFFT, pytest.approx(STRIDE / RATE))
        assert file.foff == pytest.approx(RATE / NFFT / 1e6)
        peak = file.fch1 + file.foff * spectra[0, 0].argmax()
        assert peak == pytest.approx(megahertz + 125e-6, abs=1e-9)
        seconds = START_NS / 1e9 + rows[0] * STRIDE / RATE
        assert (file.tstart - 40587) * 86400 == pytest.approx(seconds, abs=1e-5)
        assert_same(spectra, expected(samples, RATE)[rows])


@pytest.mark.parametrize("rate", [RATE, 2 * RATE])
def test_a_new_writer_starts_afresh_and_must_keep_the_rate(name, rate):
    stage, halves = Spectrogram(NFFT, AVERAGE), (noise(100), noise(150))
    stop = Stop()
    plan = Plan("stage", stage, Seat(name, "stage", timeout=30, reconnect=True), f"{name}.out")
    with ThreadPoolExecutor(2) as threads:
        running = threads.submit(lambda: run_alone(StageRun(plan, Node(), stop).run()))
        reading = threads.submit(read, f"{name}.out")
        try:
            for samples, metadata in zip(halves, (TUNED, {"sample_rate": rate}), strict=True):
                with ipcpipe.create(name, (BLOCK, 1), "c8", metadata=metadata, device="cpu") as rx:
                    rx.wait_for_readers(1, timeout=30)
                    send(rx, samples)
            wait_until(lambda: running.done() or stage.summary["spectra"] == 8)
        finally:
            stop.request()
    if rate != RATE:
        assert "Start stage spectrogram again" in str(running.result().failure)
        return
    blocks = reading.result()[1]
    wanted = np.concatenate([expected(each, RATE) for each in halves])
    assert_same(np.concatenate([block.array for block in blocks]), wanted)
    assert (blocks[0].metadata["frequency"], blocks[-1].metadata["frequency"]) == (100e6, None)


def test_an_average_of_nothing_is_refused():
    with pytest.raises(BadUsage, match="--average from 1"):
        Spectrogram(average=0)


def test_spectrum_keeps_the_last_tuning_that_had_a_segment(name, real_device, tmp_path):
    samples, stage = noise(410), Spectrum(tmp_path / "x.npz", nfft=NFFT)
    with (
        ThreadPoolExecutor(1) as threads,
        ipcpipe.create(name, (BLOCK, 1), "c8", metadata=TUNED, device=real_device) as rx,
    ):
        running = threads.submit(run, stage, name)
        rx.wait_for_readers(1, timeout=30)
        send(rx, samples, marks={200: {"frequency": 101e6}, 400: {"frequency": 102e6}})
    assert running.result().summary["frequency"] == 101e6
    with np.load(tmp_path / "x.npz") as saved:
        assert_same(saved["psd"], expected(samples[200:400], RATE, average=24)[0])
        np.testing.assert_allclose(saved["freq"], np.arange(-8, 8) * RATE / NFFT)
        np.testing.assert_allclose(saved["real_freq"] - saved["frequency"], saved["freq"])
