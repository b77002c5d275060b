"""The `unpack` stage, judged by baseband, and the loss mask on a stage's output."""

import ctypes
import shutil
import subprocess
from types import SimpleNamespace

import astropy.units as u
import baseband.data
import numpy as np
import pytest
from astropy.time import Time
from baseband import vdif

import ipcpipe
from ipcpipe_services.engine.inlet import Seat
from ipcpipe_services.outcome import BadUsage, Failure
from ipcpipe_services.stages.plans import StageRequest, make_plan
from ipcpipe_services.stages.spectrum import Spectrum
from ipcpipe_services.stages.unpack import Unpack, on_cpu, on_gpu
from ipcpipe_services.stages.unpack.packing import Wishes, packing_of
from tests.support.inputs import replay
from tests.support.stages import through

VDIF = {"encoding": "vdif", "bits": 2}


def written_by_baseband(path, bits, is_complex, channels):
    noise = np.random.default_rng(bits).normal(size=(2, 5 * 64, 3, channels))
    how = dict(sample_rate=64 * u.kHz, samples_per_frame=64, nchan=channels, nthread=3, bps=bits)
    time = Time("2020-01-01T00:00:00")
    with vdif.open(
        path, "ws", edv=1, complex_data=is_complex, time=time, squeeze=False, **how
    ) as f:
        f.write(noise[0] + 1j * noise[1] if is_complex else noise[0])
    return path


def unpacked(name, device, packets, metadata, lost=None, steps=3, batch=1, **settings):
    """What the stage publishes, and its loss mask by row."""
    masks = []

    def send(writer):
        for start in range(0, len(packets), steps):
            mask = None if lost is None else lost[start : start + steps]
            writer.write(packets[start : start + steps], loss_mask=mask, time_ns=10**9 + start)

    ring = dict(device=device, metadata=metadata, loss_mask_shape=(steps, packets.shape[1]))
    shape = (steps, *packets.shape[1:])
    seen = through(
        name, Unpack(**settings), send, shape=shape, dtype="uint8", ring=ring, batch=batch
    )
    assert seen.outcome.failure is None
    step = seen.reader.shape[0] // steps
    for block in seen.blocks:
        clean = np.zeros((block.rows // step, packets.shape[1]), bool)
        masks.append(clean if block.loss_mask is None else block.loss_mask)
    return seen, np.concatenate(masks)


@pytest.mark.parametrize(
    ("bits", "is_complex", "channels"), [(1, False, 2), (2, True, 4), (4, False, 1), (8, True, 2)]
)
def test_vdif_is_what_produce_makes_and_what_baseband_reads(
    name, real_device, tmp_path, bits, is_complex, channels
):
    path = written_by_baseband(tmp_path / "x.vdif", bits, is_complex, channels)
    packed, wide = replay(path, layout="packets"), replay(path)
    packets, metadata = packed.rows_and_mask[0], packed.info.metadata
    seen, _ = unpacked(name, real_device, packets, metadata)
    assert seen.rows.dtype == wide.info.dtype
    assert np.array_equal(seen.rows, wide.rows_and_mask[0])
    assert seen.reader.metadata == wide.info.metadata
    assert seen.each("offset", "time_ns") == [(0, 10**9), (192, 10**9 + 3)]
    seen, _ = unpacked(f"{name}b", real_device, packets, metadata, levels="baseband")
    with vdif.open(path, "rs") as file:
        np.testing.assert_allclose(seen.rows, file.read().reshape(320, -1), rtol=2e-7)


@pytest.mark.parametrize("batch", [1, 3])
def test_lost_packets_are_silence_and_stay_marked(name, real_device, batch):
    packed = replay(baseband.data.SAMPLE_VDIF, layout="packets")
    packets = np.concatenate([packed.rows_and_mask[0]] * 4)
    lost = np.random.default_rng(0).random((8, 8)) < 0.2
    lost[3:6] = False
    seen, mask = unpacked(
        name, real_device, packets, packed.info.metadata, lost, batch=batch, levels="baseband"
    )
    with vdif.open(baseband.data.SAMPLE_VDIF, "rs") as file:
        expected = np.concatenate([file.read()] * 4) * ~lost.repeat(20000, axis=0)
    assert np.array_equal(seen.rows, expected)
    assert np.array_equal(mask, lost)
    assert seen.reader.totals.missing_rows == 20000 * lost.any(axis=1).sum()


@pytest.mark.parametrize("bits", [3, 10, 13, 16])
def test_packed_signed_samples(name, real_device, bits):
    values = np.random.default_rng(1).integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (4, 2, 64))
    digits = values[..., None] >> np.arange(bits)[::-1] & 1
    packets = np.packbits(digits.reshape(4, 2, -1), axis=2)
    seen, _ = unpacked(name, real_device, packets, {"packed": {}}, bits=bits)
    assert np.array_equal(seen.rows, values.swapaxes(1, 2).reshape(-1, 2))
    assert "sample_rate" not in seen.reader.metadata


@pytest.mark.parametrize(
    ("datatype", "stored"), [("cu8", "u1"), ("ci16_be", ">i2"), ("rf64_be", ">f8")]
)
def test_plain_datatypes(name, real_device, datatype, stored):
    values = np.random.default_rng(2).integers(0, 200, (4, 2, 5, 6)).astype(stored)
    packed = {"datatype": datatype, "channels": 3 if datatype[0] == "c" else 6}
    packets = values.reshape(4, 2, -1).view("u1")
    seen, _ = unpacked(name, real_device, packets, {"packed": packed, "sample_rate": 7})
    assert np.array_equal(seen.rows.reshape(-1), values.swapaxes(1, 2).reshape(-1))
    expected = {"datatype": datatype, "channels": 2 * packed["channels"], "sample_rate": 35}
    assert seen.reader.metadata == expected


def ring_of(packed, shape=(3, 2, 120), dtype="uint8", **metadata):
    metadata |= {"packed": packed}
    return SimpleNamespace(
        name="rx", shape=shape, dtype=np.dtype(dtype), metadata=metadata, loss_mask_shape=None
    )


def packing(ring, levels="integers", bits=None, datatype=None, channels=None):
    return packing_of(ring, Wishes(levels, bits, datatype, channels))


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
@pytest.mark.parametrize(
    ("packed", "settings"),
    [
        *((VDIF | {"bits": bits, "channels": 2}, {}) for bits in (1, 2, 4, 8)),
        (VDIF | {"complex": True}, {"levels": "baseband"}),
        *(({}, {"bits": bits}) for bits in (3, 10, 15)),
        *(({"datatype": each}, {}) for each in ("ci12", "cu8", "ci16_be", "ri32_le", "rf64_be")),
    ],
)
def test_the_kernels_text_agrees_with_numpy_when_compiled_for_the_cpu(tmp_path, packed, settings):
    found = packing(ring_of(packed), **settings)
    one_thread = "#define __global__\nstruct { unsigned x; } gridDim{1}, blockDim{1}, blockIdx{0}, "
    text = f"{one_thread}threadIdx{{0}};\n{on_gpu.source_for(found)}"
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "kernel.so"]
    subprocess.run(command, input=text, text=True, check=True)
    packets = np.random.default_rng(3).integers(0, 256, (3, 2, 120), "u1")
    lost, levels = np.eye(3, 2, dtype=bool), found.levels() if "bits" in packed else packets
    ours, theirs = np.ones((2, 3 * found.rows, *found.output.row_shape), found.output.dtype)
    on_cpu.widen(found, packets, lost, ours)
    count = ctypes.c_longlong(3 * found.rows * 2 * found.values)
    arguments = packets.ctypes, lost.ctypes, ctypes.c_longlong(1), levels.ctypes, count
    ctypes.CDLL(tmp_path / "kernel.so").widen(*arguments, theirs.ctypes)
    assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize(
    ("ring", "settings", "words"),
    [
        (ring_of({}), {}, "does not say what its packets hold"),
        (ring_of({}, dtype="int8"), {}, "--layout packets"),
        (ring_of({}), {"bits": 7}, "not whole rows"),
        (ring_of({}), {"bits": 40}, "Give 2 to 16"),
        (ring_of({}), {"bits": 10, "levels": "baseband"}, "for VDIF"),
        (ring_of(VDIF), {"bits": 10}, "states its own samples"),
        (ring_of(VDIF | {"bits": 5}), {}, "1, 2, 4 or 8"),
        (ring_of("vdif"), {}, "describes no samples"),
        (ring_of({"sample_rate": 120}, sample_rate=1), {"bits": 10}, "is 96, but it says 120"),
    ],
)
def test_what_cannot_be_unpacked(ring, settings, words):
    with pytest.raises((Failure, BadUsage), match=words):
        packing(ring, **settings)


def test_unpack_needs_an_output_and_spectrum_needs_unpack():
    with pytest.raises(BadUsage, match="Give --to"):
        make_plan(StageRequest("unpack", Seat("rx", "unpack", "auto"), {}, {}))
    stage = Spectrum()
    stage.reader = ring_of(VDIF)
    with pytest.raises(Failure, match="Put stage unpack before spectrum"):
        stage.start(None)


def test_a_stage_of_ones_own_keeps_the_mask_across_a_gap(name):
    class Thin(ipcpipe.Stage):
        keeps_inputs, decimation = True, 4

        def start(self, source):
            return ipcpipe.Spec((2, 2), "int32")

        def process(self, block, out):
            out.array[:] = block.array[::4]

    def send(writer):
        writer.write(np.ones((8, 2), "int32"))
        writer.skip(16)
        writer.write(np.ones((8, 2), "int32"), loss_mask=np.eye(4, 2, -1, dtype=bool))

    seen = through(name, Thin(), send, shape=(8, 2), ring={"loss_mask_shape": (4, 2)})
    assert seen.each("offset", "missing_rows") == [(0, 0), (6, 2)]
    assert seen.blocks[1].loss_mask.tolist() == [[True, False], [False, True]]
