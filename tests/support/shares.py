"""A pipeline file's hosts on loopback, each with a /dev/shm of its own."""

import json
import os
import secrets
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

from tests.support.commands import PATIENCE, Ended
from tests.support.pipelines import processes_of, run_command, start_with_log
from tests.support.rings import wait_until

UNSHARE = ["unshare", "--mount", *["--map-root-user"] * bool(os.getuid())]


def can_have_hosts():
    mount = [*UNSHARE, "mount", "-t", "tmpfs", "shm", "/dev/shm"]
    return subprocess.run(mount, capture_output=True).returncode == 0


class Share:
    """`ipcpipe run FILE --host HOST`."""

    def __init__(self, file, host, *options):
        self._file, self._host = file, host
        self._log, self._left = (file.with_name(secrets.token_hex(4)) for _ in range(2))
        run = run_command(file, f"--host={host}", *options)
        script = f"""mount -t tmpfs shm /dev/shm || exit
            {shlex.join(run)}; status=$?
            ls /dev/shm > {shlex.quote(str(self._left))}; exit $status"""
        self.process = start_with_log([*UNSHARE, "sh", "-c", script], self._log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.kill()

    def processes(self):
        """The id of each by its name. The supervisor's is None."""
        found = {}
        for name, pid, words in processes_of(self._file):
            if f"--host={self._host}" in words and "--check" not in words:
                found[name] = min(pid, found.get(name, pid))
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
