"""`produce` and a separately started `consume ... spectrum`, against SciPy."""

import json
import signal

import numpy as np
import pytest
import scipy.signal

from tests.support.commands import recording
from tests.support.replay import replay
from tests.support.rings import wait_until


def welch(samples, rate, nfft=1024):
    """`samples` is (row, channel)."""
    one_sided = not np.iscomplexobj(samples)
    freq, psd = scipy.signal.welch(
        samples.T, rate, "hann", nfft, nfft // 2, detrend=False, return_onesided=one_sided
    )
    order = np.argsort(freq)
    return freq[order], psd[:, order]


@pytest.fixture
def spectrum_of(name, command, tmp_path):
    def run(source, device, *options, nfft=1024):
        output = tmp_path / "spectrum.npz"
        producer = command("produce", name, "--source", source, "--device", device, *options)
        consumer = command("consume", name, "spectrum", "--output", output, "--nfft", nfft)
        sent, received = producer.end().succeeded(), consumer.end().succeeded()
        assert received["device"].startswith(device)
        assert all(sent[key] == received[key] for key in ("blocks", "rows", "dropped_rows"))
        with np.load(output) as saved:
            return saved["freq"], saved["psd"], received

    return run


def assert_same(found, expected):
    np.testing.assert_allclose(found[0], expected[0])
    assert found[1].shape == expected[1].shape
    error = np.abs(found[1] - expected[1]).max(axis=1) / expected[1].max(axis=1)
    assert error.max() < 1e-4


@pytest.mark.parametrize("block_bytes", [600, 2048, 100_000, "16MiB"])
def test_a_real_iq_recording(real_device, block_bytes, spectrum_of):
    path = recording("modes1.cu8")
    found = spectrum_of(path, real_device, "--sample-rate", "2e6", "--block-bytes", block_bytes)
    samples = (np.fromfile(path, np.uint8) - 127.5).view(complex)[:, None]
    assert_same(found, welch(samples, 2e6))
    assert (found[2]["rows"], found[2]["peak_hz"]) == (356_868, [-66406.25])


@pytest.mark.parametrize(("suffix", "block_bytes"), [("meta", 1000), ("data", 65536)])
def test_a_real_sigmf_recording(real_device, suffix, block_bytes, spectrum_of):
    path = recording(f"sigmf_logo.sigmf-{suffix}")
    found = spectrum_of(path, real_device, "--block-bytes", block_bytes)
    samples = np.fromfile(path.with_suffix(".sigmf-data"), "<i2").reshape(-1, 2).astype(float)
    assert_same(found, welch(samples, 48000))
    assert found[2]["peak_hz"] == [46.875, 46.875]


@pytest.mark.parametrize("block_bytes", [1000, "1MiB"])
def test_a_real_dada_recording(name, real_device, block_bytes, spectrum_of):
    path = recording("sample.dada")
    found = spectrum_of(path, real_device, "--block-bytes", block_bytes)
    samples = np.fromfile(path, np.int8, offset=4096).astype(float).view(complex).reshape(-1, 2)
    assert_same(found, welch(samples, 16e6))
    np.testing.assert_allclose(found[1].max(axis=1), [2.38307e-05, 2.40734e-05], rtol=1e-4)
    assert (found[2]["rows"], found[2]["peak_hz"]) == (16_000, [0, 0])
    sent = replay(name, path, slots=1)
    assert sent.metadata["frequency"] == 320e6
    assert sent.blocks[0].time_ns == np.datetime64("2013-07-02T01:39:20", "ns").astype(int)


@pytest.mark.parametrize(
    ("datatype", "stored", "channels", "nfft", "rows"),
    [
        ("ci8", "i1", 1, 1024, 5_000_000),  # More than one batch of the GPU's.
        ("ci16_be", ">i2", 3, 255, 9000),
        ("ru32_le", "<u4", 1, 101, 9000),
        ("cf32_le", "<f4", 2, 64, 9000),
        ("rf64_be", ">f8", 1, 4096, 9000),
    ],
)
def test_each_kind_of_sample(
    real_device, datatype, stored, channels, nfft, rows, spectrum_of, tmp_path
):
    centre = 2**31 - 0.5 if "u32" in datatype else 0
    shape = (rows, channels * (2 if datatype[0] == "c" else 1))
    raw = (np.random.default_rng(2).uniform(-100, 100, shape) + centre).astype(stored)
    raw.tofile(tmp_path / "samples.bin")
    options = ["--format", datatype, "--channels", channels, "--block-bytes", raw.nbytes // 7]
    found = spectrum_of(tmp_path / "samples.bin", real_device, *options, nfft=nfft)
    samples = raw.astype(float) - centre
    assert_same(found, welch(samples.view(complex) if datatype[0] == "c" else samples, 1, nfft))


def test_no_segment_crosses_a_drop(real_device, spectrum_of, tmp_path):
    samples = np.random.default_rng(3).standard_normal((2 * 1700, 1)).astype("<f4")
    samples.tofile(tmp_path / "gap.sigmf-data")
    captures = [{"core:sample_start": 0}, {"core:sample_start": 1700, "core:global_index": 2000}]
    meta = {"global": {"core:datatype": "rf32_le"}, "captures": captures}
    (tmp_path / "gap.sigmf-meta").write_text(json.dumps(meta))
    found = spectrum_of(tmp_path / "gap.sigmf-meta", real_device, "--block-bytes", 2000)
    (freq, first), (_, second) = (welch(half.astype(float), 1) for half in np.split(samples, 2))
    assert_same(found, (freq, (first + second) / 2))
    assert found[2]["dropped_rows"] == 300


@pytest.mark.parametrize("datatype", ["cu8", "ri16_le", "cf32_be"])
def test_the_tone_is_where_it_should_be(datatype, spectrum_of):
    options = f"--format {datatype} --channels 2 --blocks 9 --block-bytes 10000 --readers 1"
    assert spectrum_of("tone", "cpu", *options.split())[2]["peak_hz"] == [125_000, 140_625]


def test_a_plot_is_replaced_as_it_runs(name, command, tmp_path):
    plot = tmp_path / "live.png"
    producer = command("produce", name, "--source", "tone", "--device", "cpu")
    consumer = command("consume", name, "spectrum", "--output", plot, "--interval", 0.01)
    wait_until(plot.exists)
    assert plot.read_bytes().endswith(b"IEND\xaeB`\x82")
    producer.signal(signal.SIGTERM)
    producer.end().succeeded()
    consumer.end().succeeded()
    assert list(tmp_path.iterdir()) == [plot]


def test_a_stream_shorter_than_the_fft_is_an_error(name, command):
    options = ["--source", "tone", "--readers", 1, "--blocks", 1, "--block-bytes", 100]
    producer = command("produce", name, "--device", "cpu", *options)
    assert "smaller --nfft" in command("consume", name, "spectrum").end().complaint(1)
    producer.end().succeeded()
