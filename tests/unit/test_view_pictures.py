"""What the live page makes of a block, and whom its graph blames."""

import json

import numpy as np
import pytest

from ipcpipe_services.frequency_axis import FrequencyAxis
from ipcpipe_services.ops.view import graph
from ipcpipe_services.ops.view.contents import contents_of
from ipcpipe_services.ops.view.guard import Guard
from ipcpipe_services.ops.view.pictures import Look, draw
from tests.support.view import peak_of, tone

TUNED = {"sample_rate": 1e6, "frequency": 100e6}
TONE = tone(4096, 1 / 8)
PAIRS = TONE.view("f4").reshape(-1, 1, 2)
LINE = np.ones((4, 1, 64), "f4") + (np.arange(64) == 10)


def picture(array, metadata, channel=0, has_zero_fill=False, lines=1):
    look = Look(array, 0, has_zero_fill, metadata.get("frequency"), lines)
    header, data = draw(contents_of(array.shape, array.dtype, metadata), look, channel)
    json.dumps(header, allow_nan=False)
    return header, np.frombuffer(data, "<f4" if header["kind"] == "lines" else "u1")


@pytest.mark.parametrize(
    ("array", "metadata", "peak", "axis"),
    [
        (TONE, TUNED, 100.125e6, "Hz"),
        (TONE, {"sample_rate": 1e6}, 125e3, "Hz"),
        (TONE, {"frequency": 100e6}, 1 / 8, "cycles"),
        (TONE, TUNED | {"bandwidth": -1e6}, 99.875e6, "Hz"),
        ((PAIRS * 100 + 128).astype("u1"), TUNED | {"datatype": "cu8"}, 100.125e6, "Hz"),
        (TONE.real.copy(), {"sample_rate": 1e6}, 125e3, "Hz"),
        (TONE.real.copy(), TUNED | {"bandwidth": 0.5e6}, 99.875e6, "Hz"),
        (LINE, TUNED | FrequencyAxis(64, -3200.0, 100.0, True).metadata, 100e6 - 2200, "Hz"),
        (LINE, TUNED | FrequencyAxis(64, 3200.0, -100.0, True).metadata, 100e6 + 2200, "Hz"),
        (LINE[:, 0], {"sample_rate": 1e3, "bandwidth": 64e6}, 10, "bin"),
    ],
)
def test_a_line_is_drawn_at_its_frequency(array, metadata, peak, axis):
    header, values = picture(array, metadata)
    assert (peak_of(header, values), header["axis"]) == (pytest.approx(peak, rel=1e-9), axis)


def test_a_tone_at_half_of_full_scale_is_6_db_down():
    header, values = picture((PAIRS * 16384).astype("i2"), {"datatype": "ci16_le"})
    assert (values.max(), header["unit"]) == (pytest.approx(-6.02, abs=0.01), "dBFS")


def test_each_channel_has_its_own_spectrum():
    both = np.stack([TONE, tone(4096, -1 / 4)], axis=1)
    assert [peak_of(*picture(both, {}, channel)) for channel in (0, 1)] == [1 / 8, -1 / 4]


def test_a_narrow_line_survives_among_many_bins():
    spectra = np.ones((1, 100_000), "f4")
    spectra[0, 77_777] = 1000
    header, values = picture(spectra, FrequencyAxis(100_000, 0.0, 1.0, True).metadata)
    assert header["bins"] <= 2048
    assert values.max() == pytest.approx(30)
    assert peak_of(header, values) == pytest.approx(77_777, abs=25)


def test_spectra_that_are_in_decibels_already_are_left_so():
    _, values = picture(LINE - 50, FrequencyAxis(64, 0.0, 1.0, True).metadata)
    assert (values.min(), values.max()) == (-49, -48)


def test_rows_that_were_filled_with_zeros_are_a_gap():
    samples = TONE * (np.arange(4096) >= 2048)
    _, values = picture(samples, TUNED, has_zero_fill=True, lines=2)
    assert np.isnan(values.reshape(2, -1)).mean(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("shape", "dtype", "kind"),
    [
        ((1, 2000, 3000), "u2", "image"),
        ((2, 32, 32, 4), "f4", "image"),
        ((1,), [("image", "u1", (32, 32, 3)), ("pose", "f4", (7,))], "image"),
        ((4,), [("when", "i8"), ("pose", "f4", (70,))], "values"),
        ((4, 3, 5), "c8", "values"),
        ((4096,), "?", "values"),
        ((4096,), "f2", "lines"),
    ],
)
@pytest.mark.parametrize("byte", [0, 255])  # As a float, 255 is NaN.
@pytest.mark.parametrize("odd", [None, "text", -1, 1e300, [1], {"bins": 5}])
def test_any_ring_with_any_metadata_has_a_small_picture(shape, dtype, kind, byte, odd):
    array = np.empty(shape, dtype)
    array.view("u1")[:] = byte
    keys = ("sample_rate", "bandwidth", "datatype", "inputs", "frequency_axis")
    header, data = picture(array, dict.fromkeys(keys, odd))
    assert header["kind"] == kind
    assert data.nbytes <= 3 * 640 * 640


def test_only_the_end_of_a_queue_is_blamed():
    def ring(name, pid, label, reader_pid):
        reader = {"key": "0", "label": label, "pids": [reader_pid], "lossy": False, "holds": True}
        return {"name": name, "pid": pid, "readers": [reader]}

    rings = [ring("rx", 1, "stage", 2), ring("out", 2, "archive", 3)]
    graph.link(rings)
    assert graph.culprits(rings) == [{"label": "archive", "pids": [3], "rings": ["out", "rx"]}]


def test_a_server_on_every_interface_takes_addresses_and_its_allowed_names():
    guard = Guard("0.0.0.0", ["Dish.example"])
    hosts = ["192.0.2.1:9465", "[2001:db8::1]", "dish.example:80", "localhost", "other.example"]
    assert [guard.objection(host, None) is None for host in hosts] == [True] * 4 + [False]
