"""Running a pipeline file as users do, with names that no other test has."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import ipcpipe
from tests.support.commands import PATIENCE, Ended
from tests.support.rings import wait_until


class Run:
    """In `text`, `@` stands for a prefix of this run's own. `code` becomes mine.py."""

    def __init__(self, folder, text, code="", *options):
        self.prefix, self.folder = f"t{secrets.token_hex(4)}-", Path(folder)
        self.file = self.folder / "pipeline.toml"
        self.file.write_text(text.replace("@", self.prefix))
        (self.folder / "mine.py").write_text(code)
        self._log = self.folder / f"{self.prefix}log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "ipcpipe", "run", self.file, "--json", *options],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()
        wait_until(lambda: not self.processes())
        for ring in ipcpipe.rings():
            if ring.startswith(self.prefix):
                ipcpipe.clean(ring)

    def log(self):
        return self._log.read_text().replace(self.prefix, "")

    def status(self, node):
        return ipcpipe.status(self.prefix + node)

    def processes(self):
        """The id of each of the run's processes, by its name, whoever its parent is by now."""
        found = {}
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                words = path.read_text(errors="replace").split("\0")
            except OSError:
                continue
            if "--process" in words and str(self.file) in words:
                name = words[words.index("--process") + 1]
                found[name.removeprefix(self.prefix)] = int(path.parent.name)
        return found

    def kill(self, name, number=9):
        os.kill(self.processes()[name], number)

    def leftovers(self):
        return [*self.processes(), *(f for f in os.listdir("/dev/shm") if self.prefix in f)]

    def end(self):
        out, _ = self.process.communicate(timeout=PATIENCE)
        assert self.leftovers() == []
        return Ended(self.process.returncode, out.decode().replace(self.prefix, ""), self.log())

    def nodes(self):
        return self.end().succeeded()["nodes"]


def lines_of(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
