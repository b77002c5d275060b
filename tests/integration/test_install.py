"""The package as users get it: installed, and far from the checkout."""

import json
import os
import shutil
import subprocess
import sys

from tests.support.commands import ROOT


def test_the_demo_runs_from_a_built_wheel(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("ipcpipe", "services"):
        ignored = shutil.ignore_patterns("__pycache__", "*.egg-info")
        shutil.copytree(ROOT / folder, source / folder, ignore=ignored)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    env = {**os.environ, "PYTHONPATH": str(site)}

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    (wheel,) = (source / "dist").iterdir()
    run(sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", site, wheel)
    assert (site / "ipcpipe" / "py.typed").exists()
    assert str(site) in run(sys.executable, "-c", "import ipcpipe_services as s; print(s.__file__)")
    demo = run(site / "bin" / "ipcpipe", "demo", "--device", "cpu", "--blocks", "4", "--json")
    assert (json.loads(demo)["blocks"], json.loads(demo)["bad_blocks"]) == (4, 0)
