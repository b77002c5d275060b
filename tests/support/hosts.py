"""Hosts made of namespaces, each with its own network and /dev/shm, joined by one switch.

Nothing leads from the switch to the machine's own network.
"""

import json
import os
import shutil
import subprocess
import sys

from tests.support.commands import PATIENCE, Ended

_MAKE_NAMESPACES = ["unshare", "--user", "--map-root-user", "--net"]
# Namespaces last while a process is in them. This one ends when its standard input does.
_HOLD = ["sh", "-c", "echo ready; exec cat"]


def why_there_can_be_no_hosts():
    if shutil.which("ip") is None:
        return "needs the program ip"
    links = "ip link add switch type bridge && ip link add near type veth peer name far"
    tried = subprocess.run(["env", *_MAKE_NAMESPACES, "sh", "-c", links], capture_output=True)
    return f"cannot make namespaces: {tried.stderr.decode().strip()}" if tried.returncode else None


class Started:
    """A process whose output goes to files, so that it can be read while it runs."""

    def __init__(self, command, path, cleanup, **options):
        self.out, self._log = path.with_suffix(".out"), path.with_suffix(".log")
        options = {"stdin": subprocess.DEVNULL} | options
        with self.out.open("wb") as out, self._log.open("wb") as log:
            self.process = subprocess.Popen([*map(str, command)], stdout=out, stderr=log, **options)
        cleanup.enter_context(self.process)
        cleanup.callback(self.process.kill)

    def log(self):
        return self._log.read_text()

    def check_it_runs(self):
        assert self.process.poll() is None, self.log()

    def end(self):
        status = self.process.wait(PATIENCE)
        return Ended(status, self.out.read_text(errors="replace"), self.log())


class _Namespaces:
    def __init__(self, command, kinds, cleanup):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = cleanup.enter_context(subprocess.Popen([*command, *_HOLD], **pipes))
        assert holder.stdout.readline() == b"ready\n"
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials", *kinds]

    def sh(self, script):
        ended = subprocess.run([*self.enter, "sh", "-ec", script], capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout


class Network:
    def __init__(self, folder, cleanup):
        self.folder, self.cleanup, self.hosts = folder, cleanup, {}
        self.switch = _Namespaces(_MAKE_NAMESPACES, ["--net"], cleanup)
        self.switch.sh("ip link add switch type bridge; ip link set switch up")

    def add(self, name, shm_bytes=256 << 20):
        self.hosts[name] = Host(self, name, len(self.hosts) + 1, shm_bytes)
        return self.hosts[name]


class Host:
    def __init__(self, network, name, number, shm_bytes):
        self.address, self.folder = f"10.77.0.{number}", network.folder / name
        self._network, self._port, self._commands = network, f"port{number}", 0
        self.folder.mkdir()
        unshare = [*network.switch.enter, "unshare", "--net", "--mount", "--ipc"]
        self._own = _Namespaces(unshare, ["--net", "--mount", "--ipc"], network.cleanup)
        network.switch.sh(
            f"ip link add {self._port} type veth peer name eth0 netns {self._own.pid}\n"
            f"ip link set {self._port} master switch up"
        )
        self._own.sh(
            f"mount -t tmpfs -o size={shm_bytes} shm /dev/shm\n"
            f"ip address add {self.address}/24 dev eth0; ip link set eth0 up; ip link set lo up"
        )

    def set_link(self, state):
        """At the switch, as if its cable were pulled or put back."""
        self._network.switch.sh(f"ip link set {self._port} {state}")

    def start(self, *command, **options):
        self._commands += 1
        command = [*self._own.enter, "env", f"--chdir={self.folder}", *command]
        path = self.folder / f"command-{self._commands}"
        return Started(command, path, self._network.cleanup, **options)

    def ipcpipe(self, *arguments, **options):
        return self.start(sys.executable, "-m", "ipcpipe", *arguments, **options)

    def status(self, ring):
        return json.loads(self.ipcpipe("status", ring, "--json").end().out)

    def shm_files(self):
        return os.listdir(f"/proc/{self._own.pid}/root/dev/shm")
