import json
import subprocess
import sys

import pytest


@pytest.mark.parametrize(("where", "kills"), [("cpu", 60), ("cuda", 25)], ids=["cpu", "simulated"])
def test_a_short_campaign(name, where, kills):
    arguments = ["--device", where, "--kills", str(kills), "--ring", name]
    ended = subprocess.run(
        [sys.executable, "-m", "tests.faults.chaos", *arguments], capture_output=True, text=True
    )
    assert (ended.returncode, ended.stderr) == (0, "")
    report = json.loads(ended.stdout)
    assert report["kills"] >= kills
    assert report["blocks"] > kills
