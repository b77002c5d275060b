"""A pipeline file's hosts on loopback, each with a /dev/shm of its own."""

import json
import os
import secrets
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.commands import PATIENCE, Ended
from tests.support.rings import wait_until

UNSHARE = ["unshare", "--mount", *["--map-root-user"] * bool(os.getuid())]


def can_have_hosts():
    mount = [*UNSHARE, "mount", "-t", "tmpfs", "shm", "/dev/shm"]
    return subprocess.run(mount, capture_output=True).returncode == 0


class Share:
    """`ipcpipe run FILE --host HOST`."""

    def __init__(self, file, host, *options):
        self._file, self._host = str(file), host
        self._log, self._left = (file.with_name(secrets.token_hex(4)) for _ in range(2))
        run = [sys.executable, "-m", "ipcpipe", "run", file, "--json", f"--host={host}", *options]
        script = f"""mount -t tmpfs shm /dev/shm || exit
            {shlex.join(map(str, run))}; status=$?
            ls /dev/shm > {shlex.quote(str(self._left))}; exit $status"""
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*UNSHARE, "sh", "-c", script],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.kill()

    def processes(self):
        """The id of each by its name. The supervisor's is None."""
        found = {}
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                words = path.read_text(errors="replace").split("\0")
                if (
                    self._file in words
                    and f"--host={self._host}" in words
                    and "--check" not in words
                ):
                    name = words[words.index("--process") + 1] if "--process" in words else None
                    found[name] = min(int(path.parent.name), found.get(name, 1 << 30))
        return found

    def signal(self, name, number):
        """Returns False if there is no such process at the moment."""
        with suppress(KeyError, ProcessLookupError):
            os.kill(self.processes()[name], number)
            return True
        return False

    def kill(self):
        wait_until(lambda: self.signal(None, signal.SIGKILL) or self.process.poll() is not None)
        wait_until(lambda: not self.processes())

    def status(self, ring):
        """As `ipcpipe status` prints it on that host."""
        inside = ["nsenter", "--mount", *["--user", "--preserve-credentials"] * bool(os.getuid())]
        inside += [f"--target={self.process.pid}", sys.executable, "-m", "ipcpipe"]
        return json.loads(subprocess.check_output([*inside, "status", ring, "--json"]))

    def log(self):
        return self._log.read_text()

    def says(self, text):
        wait_until(lambda: text in self.log() or self.process.poll() is not None)
        assert text in self.log(), self.log()

    def end(self):
        out, _ = self.process.communicate(timeout=PATIENCE)
        assert (self._left.read_text(), self.processes()) == ("", {})
        return Ended(self.process.returncode, out.decode(), self.log())

    def nodes(self):
        return self.end().succeeded()["nodes"]
