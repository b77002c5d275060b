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


def run_command(file, *options):
    return [sys.executable, "-m", "ipcpipe", "run", str(file), "--json", *options]


def start_with_log(command, path):
    with path.open("wb") as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
        )


def processes_of(file):
    """The name, id and arguments of each that was given the file. A supervisor's name is None."""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = path.read_text(errors="replace").split("\0")
        except OSError:
            continue
        if str(file) in words:
            name = words[words.index("--process") + 1] if "--process" in words else None
            yield name, int(path.parent.name), words


class Run:
    """In `text`, `@` stands for a prefix of this run's own. `code` becomes mine.py."""

    def __init__(self, folder, text, code="", *options):
        self.prefix, self.folder = f"t{secrets.token_hex(4)}-", Path(folder)
        self.file = self.folder / "pipeline.toml"
        self.file.write_text(text.replace("@", self.prefix))
        (self.folder / "mine.py").write_text(code)
        self._log = self.folder / f"{self.prefix}log"
        self.process = start_with_log(run_command(self.file, *options), self._log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()
        wait_until(lambda: not self.processes())
        for ring in ipcpipe.rings():
            if ring.startswith(self.prefix):
                # A dying process loses its command line before its locks.
                wait_until(lambda ring=ring: ipcpipe.status(ring).state != "live")
                ipcpipe.clean(ring)

    def log(self):
        return self._log.read_text().replace(self.prefix, "")

    def status(self, node):
        return ipcpipe.status(self.prefix + node)

    def processes(self):
        """The id of each of the run's processes, by its name, whoever its parent is by now."""
        found = processes_of(self.file)
        return {name.removeprefix(self.prefix): pid for name, pid, _ in found if name is not None}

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
