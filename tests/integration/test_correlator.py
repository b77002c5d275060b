"""examples/correlator, and `unpack` as a node of a pipeline file."""

import re
import runpy
import shutil

import numpy as np
import pytest

from tests.support import inputs
from tests.support.commands import ROOT
from tests.support.pipelines import Run

EXAMPLE = ROOT / "examples" / "correlator"
DELAYS = pytest.approx([0, 3.25, -7.5, 12], abs=0.03)


def example_in(folder):
    shutil.copy(EXAMPLE / "correlator.py", folder)
    text = (EXAMPLE / "pipeline.toml").read_text()
    return re.sub(r'(nodes\.|(?:input|process) = ")', r"\1@", text)


def test_the_correlator_finds_the_delays(real_device, tmp_path):
    with Run(tmp_path, example_in(tmp_path), "", "--device", real_device) as run:
        nodes = run.nodes()
        assert run.log() == ""
    assert nodes["samples"]["device"].startswith(real_device)
    assert nodes["delays"]["delays_in_samples"] == DELAYS


@pytest.mark.long
def test_from_lossy_vdif_through_workers_to_a_recording(real_device, tmp_path):
    payloads = np.concatenate(list(runpy.run_path(EXAMPLE / "correlator.py")["antennas"]()))
    lost = np.random.default_rng(0).random(payloads.shape[:2]) < 0.05
    lost[:10] = lost[-1] = False
    with (tmp_path / "x.vdif").open("wb") as file:
        for step, thread in np.argwhere(~lost).tolist():
            header = bytearray(inputs.frame(step, thread, nbytes=1000, per_second=8000)[:32])
            header[15] = 1 << 2  # Two bits.
            file.write(header + payloads[step, thread].tobytes())
    source = 'source = "x.vdif"\nlayout = "packets"\nsample_rate = 32e6\nblock_bytes = 100000\n'
    text = re.sub(r'source = "corr.*\nmetadata.*\n', source, example_in(tmp_path))
    text = text.replace('stage = "unpack"', 'stage = "unpack"\nworkers = 2')
    text += '[nodes.@archive]\ninput = "@samples"\nstage = "record"\noutput = "x.sigmf-data"\n'
    text += '[nodes.@psd]\ninput = "@samples"\nstage = "spectrum"\nprocess = "@archive"\n'
    with Run(tmp_path, text, "", "--device", real_device) as run:
        nodes = run.nodes()
    assert nodes["delays"]["delays_in_samples"] == DELAYS
    assert len(nodes["psd"]["peak_hz"]) == 4
    direct = inputs.replay(tmp_path / "x.vdif", sample_rate=32e6)
    recorded = inputs.replay(tmp_path / "x.sigmf-data")
    assert np.array_equal(recorded.rows_and_mask[0], direct.rows_and_mask[0])
    assert np.array_equal(recorded.rows_and_mask[1], lost)
    assert recorded.blocks[0].time_ns == direct.blocks[0].time_ns
    assert recorded.info.inputs == direct.info.inputs
