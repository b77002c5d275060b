"""The systemd units, as far as they can be checked without being installed."""

import shutil
import subprocess

import pytest

from tests.support.commands import ROOT

UNITS = ["producer@", "spectrum@", "recorder@", "metrics"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("unit", UNITS)
def test_a_unit_verifies_without_a_warning(unit):
    path = ROOT / "docker" / "systemd" / f"ipcpipe-{unit}.service"
    ended = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    # A misspelt key is only a warning. The machine's own units may earn some too.
    assert "ipcpipe" not in ended.stdout + ended.stderr
