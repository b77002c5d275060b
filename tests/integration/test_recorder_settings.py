"""The recorder's command line from the compose file and from the systemd unit, run by hand."""

import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import yaml

from tests.support.commands import PATIENCE, ROOT
from tests.support.rings import ROWS, send, value_of


def from_compose(ring, settings):
    service = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]["recorder"]
    command = [re.sub(r"\brx\b", ring, word).replace("$$", "$") for word in service["command"]]
    passed = {
        key: re.sub(r"\$\{(\w+):-\}", lambda found: settings.get(found[1], ""), value)
        for key, value in service["environment"].items()
    }
    return command, passed


def from_systemd(ring, settings):
    unit = (ROOT / "docker/systemd/ipcpipe-recorder@.service").read_text().replace("\\\n", " ")
    (line,) = re.findall(r"^ExecStart=(.*)", unit, re.MULTILINE)
    line = re.sub(r"%i|%%|\$\$", lambda found: ring if found[0] == "%i" else found[0][0], line)
    return shlex.split(line), settings


@pytest.fixture(params=[from_compose, from_systemd])
def record(request, name, make_writer, cleanup, tmp_path):
    """One start of the recorder, which gets a block of each value. Returns all the data files."""
    program = tmp_path / "ipcpipe"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m ipcpipe "$@"\n')
    program.chmod(0o755)
    (folder := tmp_path / "data").mkdir()

    def record(values, **settings):
        command, env = request.param(name, settings)
        env = os.environ | env | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        writer = make_writer("cpu", metadata={"sample_rate": ROWS})
        recorder = cleanup.enter_context(subprocess.Popen(command, cwd=folder, env=env))
        cleanup.callback(recorder.kill)
        writer.wait_for_readers(1, PATIENCE)
        send(writer, *values)
        writer.close(PATIENCE)
        recorder.terminate()
        assert recorder.wait(PATIENCE) == 0
        return sorted(folder.glob("*.sigmf-data"))

    return record


def values_in(paths):
    return [value_of(np.fromfile(path, "int32")) for path in paths]


def test_old_files_are_deleted_only_on_request_and_across_restarts(name, record):
    (whole,) = record([1, 1])
    assert re.fullmatch(rf"{name}-\d{{8}}T[\d.]+Z.sigmf-data", whole.name)
    assert values_in(record([2, 3], SPLIT_SECONDS="1", KEEP_BYTES="25 kB")) == [2, 3, 1]

    *series, last = record(range(4, 10), SPLIT_BYTES="4 KiB", KEEP_BYTES="25 kB")
    assert 2 <= len(series) <= 25_000 // 4096
    assert values_in(series) == list(range(4, 10))[-len(series) :]
    assert (series[-1].name, last) == (f"{name}-000007.sigmf-data", whole)
