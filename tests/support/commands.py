"""Running the `ipcpipe` command as users do."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PATIENCE = 100


def recording(name):
    """A real recording. They are not ours to ship, so tests skip without them."""
    path = Path(os.environ.get("IPCPIPE_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"{name} is not in IPCPIPE_TEST_DATA")
    return path


@dataclass
class Ended:
    status: int
    out: str
    errors: str

    @property
    def summary(self):
        (line,) = self.out.splitlines()
        return json.loads(line)

    def succeeded(self):
        assert self.status == 0, self.errors
        return self.summary

    def complaint(self, status):
        """The one line that a failure ends with."""
        assert self.status == status, self.errors
        assert "Traceback" not in self.errors
        return self.errors.splitlines()[-1]


class Command:
    def __init__(self, *arguments, env=None, as_json=True, **options):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "ipcpipe", *map(str, arguments), *["--json"] * as_json],
            **{"stdin": subprocess.DEVNULL, **options},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **(env or {})},
        )

    def end(self, data=None):
        out, errors = self.process.communicate(data, PATIENCE)
        return Ended(self.process.returncode, out.decode(), errors.decode())

    def signal(self, number):
        self.process.send_signal(number)

    def dispose(self):
        self.process.kill()
        with self.process:
            pass
