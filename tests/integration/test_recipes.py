"""docs/recipes.md, run from the page. Only the ring's name and the ports are changed."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import soundfile

from ipcpipe_services import pattern
from tests.support import senders
from tests.support.commands import PATIENCE, ROOT
from tests.support.replay import replay
from tests.support.senders import needs

SECTIONS = re.split(r"^## (.*)\n", (ROOT / "docs" / "recipes.md").read_text(), flags=re.M)[1:]
RECIPES = {
    re.sub(r"\W+", "_", title.lower()): re.findall(r"```sh\n(.*?)```", text, re.S)
    for title, text in zip(SECTIONS[::2], SECTIONS[1::2], strict=True)
}
START_NS = 1_714_979_289 * 10**9


@pytest.fixture
def run(request, name, tmp_path):
    """The recipe that the test is named after. It returns what that printed."""

    def run(port=0, status=0):
        script = f'ipcpipe() {{ "{sys.executable}" -m ipcpipe "$@"; }}\nset -o pipefail\n'
        for commands in RECIPES[request.node.name.removeprefix("test_")]:
            commands = re.sub(
                r"\brx\b", name, re.sub(r"(?<=127\.0\.0\.1:)\d+", str(port), commands)
            )
            script += f'{commands}echo "status $?"\n'
            script += 'for job in $(jobs -p); do wait $job; echo "status $?"; done\n'
        with subprocess.Popen(
            ["bash", "-c", script],
            cwd=tmp_path,
            env=os.environ | {"IPCPIPE_PRODUCE_DEVICE": "cpu"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as shell:
            try:
                printed = shell.communicate(timeout=PATIENCE)[0]
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        assert set(re.findall(r"^status (\d+)$", printed, re.M)) == {str(status)}, printed
        return printed

    return run


def test_every_recipe_has_a_test():
    assert RECIPES
    assert [title for title in RECIPES if f"test_{title}" not in globals()] == []


def nexus_thermometer(tenths_of_a_degree):
    """At 250 kS/s. The gap after each pulse is a bit, and the longest ends a repeat."""
    bits = f"{0x5A:08b}1000{tenths_of_a_degree:012b}1111{55:08b}"
    gaps = [*(500 if bit == "1" else 250 for bit in bits), 1000] * 12
    pulses = [part for gap in gaps for part in (np.ones(125), np.zeros(gap))]
    level = np.concatenate([np.zeros(50_000), *pulses, np.zeros(100_000)])
    carrier = 100 * level * np.exp(0.5j * np.arange(len(level)))
    noise = np.random.default_rng(7).normal(127.5, 1, 2 * len(level))
    return np.rint(carrier.view(float) + noise).astype("u1").tobytes()


@needs("rtl_433")
def test_decode_a_dongle_s_signals(run, tmp_path, in_thread):
    with senders.tcp_server(senders.GREETING + nexus_thermometer(215)) as server:
        in_thread(lambda: server.accepted().shutdown(socket.SHUT_WR))
        assert "server closed the connection" in run(server.port, status=1)
    reading = json.loads((tmp_path / "readings.json").read_text().splitlines()[0])
    assert (reading["temperature_C"], reading["humidity"]) == (21.5, 55)


def test_record_a_gnu_radio_flowgraph(run, name, tmp_path):
    with senders.flowgraph("push", "tags", stdin=subprocess.DEVNULL) as (_, port):
        run(port)
    samples = np.fromfile(tmp_path / "flowgraph.sigmf-data", "c8")
    np.testing.assert_array_equal(samples, np.arange(100_000) + 1j)
    meta = json.loads((tmp_path / "flowgraph.sigmf-meta").read_text())
    assert meta["global"]["core:sample_rate"] == 1e6
    first, second = meta["captures"]
    assert first["core:datetime"].startswith("2023-11-14T22:13:20.25")
    assert (first["core:frequency"], second["core:frequency"]) == (100e6, 101e6)
    assert second["core:sample_start"] == 60_001


@needs("ffmpeg")
def test_take_frames_from_ffmpeg(run, tmp_path):
    run()
    frames = np.load(tmp_path / "frames.npy")
    assert (frames.shape, frames.dtype) == ((25, 480, 640, 3), np.uint8)
    ffmpeg = re.search(r"^ffmpeg [^|]*", RECIPES["take_frames_from_ffmpeg"][0], re.M)[0]
    assert np.array_equal(frames.ravel(), bytearray(subprocess.check_output(ffmpeg.split())))


@needs("sox")
def test_pipe_a_ring_into_sox(run, tmp_path):
    run()
    sound, rate = soundfile.read(tmp_path / "tone.flac")
    assert (rate, len(sound)) == (16000, round(2**19 / 3))
    assert np.abs(np.fft.rfft(sound[:rate])).argmax() == 6000


def test_record_dada_and_wav(run, name, tmp_path):
    voltages = np.random.default_rng(8).integers(-999, 999, (3000, 1, 2), "<i2")
    voltages.tofile(tmp_path / "voltages.cs16")
    run()
    for file in ("voltages.dada", "voltages.wav"):
        found = replay(name, tmp_path / file)
        np.testing.assert_array_equal(found.samples, voltages)
        assert (found.metadata["sample_rate"], found.metadata["frequency"]) == (2e6, 1420e6)
        assert found.blocks[0].time_ns == START_NS


def test_record_spectra_as_a_filterbank_file(run, name, tmp_path):
    np.save(tmp_path / "spectra.npy", spectra := np.random.default_rng(9).random((50, 64), "f4"))
    run()
    found = replay(name, tmp_path / "spectra.fil")
    np.testing.assert_array_equal(found.samples, spectra)
    assert (found.metadata["sample_rate"], found.metadata["frequency"]) == (1000, 1420e6)
    assert found.metadata["bandwidth"] == -32e6
    assert abs(found.blocks[0].time_ns - START_NS) < 1000  # The header has it as a float of days.


def test_record_without_filling_the_disk(run, tmp_path):
    run()
    assert sum(file.stat().st_size for file in tmp_path.glob("rec-*")) <= 5_000_000
    recent = np.fromfile(tmp_path / "recent.cs8", "u1")
    assert len(recent) >= 3_000_000
    pattern.fill(expected := np.empty_like(recent), 12_000_000 - len(recent))
    assert np.array_equal(recent, expected)
