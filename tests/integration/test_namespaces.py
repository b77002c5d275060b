"""The compose file's own commands, in namespaces shaped like its containers, with no engine."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import yaml

from ipcpipe_services import pattern
from tests.support.commands import PATIENCE, ROOT, Ended
from tests.support.rings import wait_until

SERVICES = yaml.safe_load((ROOT / "docker" / "compose.yaml").read_text())["services"]
IS_ROOT = os.geteuid() == 0
UNSHARE = ["unshare", *([] if IS_ROOT else ["--user", "--map-root-user"])]
AS_PID_1 = ["--pid", "--fork", "--kill-child", "--mount-proc"]

# The ioctl brings loopback up, on machines without `ip` too.
ANCHOR = """
import fcntl, os, socket, struct, subprocess, sys
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=" + sys.argv[1], "shm", "/dev/shm"], check=True)
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
print("ready", flush=True)
os.execvp(sys.argv[2], sys.argv[2:])
"""

ONLY_THE_RINGS_FILES = """
mkdir shm && mount -t tmpfs shm shm || exit
for file in /dev/shm/ipcpipe.rx /dev/shm/sem.ipcpipe.rx@*; do
    touch "shm/${file##*/}" && mount --bind "$file" "shm/${file##*/}" || exit
done
mount --rbind shm /dev/shm && exec "$@"
"""


def interpolate(text, settings):
    """Compose's `${NAME:-default}` and `$$`."""
    return re.sub(
        r"\$\$|\$\{(\w+):-([^}]*)\}",
        lambda found: settings.get(found[1], found[2]) if found[1] else "$",
        text,
    )


class Pod:
    """An anchor, and processes that join it. Its /dev/shm and its network end with it."""

    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        program = folder / "bin" / "ipcpipe"
        program.parent.mkdir()
        program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m ipcpipe "$@"\n')
        program.chmod(0o755)
        self.env = os.environ | {"PATH": f"{program.parent}:{os.environ['PATH']}"}
        self.env |= {"IPCPIPE_PRODUCE_JSON": "1", "IPCPIPE_CONSUME_JSON": "1"}
        size, idle = interpolate(SERVICES["anchor"]["shm_size"], {}), SERVICES["anchor"]["command"]
        namespaces = [*UNSHARE, *AS_PID_1, "--ipc", "--net"]
        self.anchor = self.spawn([*namespaces, sys.executable, "-c", ANCHOR, size, *idle], {})

    def spawn(self, command, env):
        process = subprocess.Popen(
            command,
            bufsize=0,  # Or reading one line could take more than that from `communicate`.
            cwd=self.folder,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        return self.cleanup.enter_context(process)

    def start(self, *command, env=None):
        """In the anchor's namespaces, with mounts of its own as a container has."""
        enter = ["nsenter", f"--target={self.anchor.pid}", "--mount", "--ipc", "--net", "--wd"]
        enter += [f"--pid=/proc/{self.anchor.pid}/ns/pid_for_children"]
        enter += [] if IS_ROOT else ["--user", "--preserve-credentials"]
        announce = ["sh", "-c", 'echo $$; exec "$@"', "sh"]
        process = self.spawn([*enter, "unshare", "--mount", *announce, *command], env or {})
        process.inner_pid = process.stdout.readline().decode().strip()
        assert process.inner_pid, process.stderr.read()
        return process

    def end(self, process):
        out, errors = process.communicate(timeout=PATIENCE)
        return Ended(process.returncode, out.decode(), errors.decode())

    def run(self, *command):
        return self.end(self.start(*command))

    def stop(self, process):
        self.run("sh", "-c", f"kill -TERM {process.inner_pid}")
        return self.end(process)

    def up(self, name, device, **settings):
        service = SERVICES[name]
        assert service["ipc"] == service["pid"] == "service:anchor"
        env = {k: interpolate(v, settings) for k, v in service.get("environment", {}).items()}
        if device == "cpu":
            env["DEVICE"] = "cpu"  # As the override does.
        process = self.start(*(interpolate(word, settings) for word in service["command"]), env=env)
        self.wait_for_health(name, process)
        return process

    def wait_for_health(self, name, process):
        form, *check = SERVICES[name]["healthcheck"]["test"]
        assert form == "CMD"
        if check[0] == "python3":
            check[0] = sys.executable
        self.wait_for(process, lambda: self.run(*check).status == 0)

    def wait_for(self, process, condition):
        wait_until(lambda: process.poll() is not None or condition())
        assert process.poll() is None, self.end(process).errors


@pytest.fixture
def pod(tmp_path, request):
    probe = subprocess.run(["env", *UNSHARE, *AS_PID_1, "--net", "true"], capture_output=True)
    if probe.returncode and not request.config.option.gpu:
        pytest.skip(f"cannot make namespaces: {probe.stderr.decode().strip()}")
    with ExitStack() as cleanup:
        pod = Pod(tmp_path, cleanup)
        try:
            assert pod.anchor.stdout.readline() == b"ready\n", pod.anchor.stderr.read()
            yield pod
        finally:
            pod.anchor.kill()  # And with it, all that joined.


@pytest.mark.long
def test_the_default_stack_finds_its_tone(pod, real_device):
    producer, spectrum, metrics, view = (
        pod.up(name, real_device) for name in ("producer", "spectrum", "metrics", "view")
    )
    pod.wait_for(spectrum, lambda: any(pod.folder.glob("spectrum-*.png")))
    summary = pod.stop(spectrum).succeeded()
    assert summary["device"].startswith(real_device)
    assert summary["peak_hz"] == [125_000]
    assert pod.stop(producer).succeeded()["device"] == summary["device"]
    assert pod.stop(metrics).status == pod.stop(view).status == 0


def test_every_byte_reaches_a_reader_and_the_recorder(pod, real_device):
    source = "pattern --readers 2 --blocks 20"
    producer = pod.up("producer", real_device, SOURCE=source)
    recorder = pod.up("recorder", real_device)
    checked = pod.run("ipcpipe", "consume", "rx", "verify", "--device", real_device).succeeded()
    assert (checked["blocks"], checked["bad_blocks"]) == (20, 0)
    assert pod.end(producer).succeeded()["device"].startswith(real_device)
    assert pod.stop(recorder).succeeded()["blocks"] == 20

    (path,) = pod.folder.glob("rx-*.sigmf-data")
    expected = np.empty(20 << 20, np.uint8)
    pattern.fill(expected, 0)
    assert np.array_equal(np.fromfile(path, np.uint8), expected)
    assert json.loads(path.with_suffix(".sigmf-meta").read_text())["annotations"] == []


PRODUCE = shlex.split("ipcpipe produce rx --source pattern --readers 1 --blocks 4 --device cuda")
CONSUME = shlex.split("ipcpipe consume rx verify --timeout 30 --device cuda")


@pytest.mark.real_gpu
def test_a_reader_with_the_writers_pid_number_is_told_so(pod):
    pod.wait_for_health("producer", pod.start("unshare", *AS_PID_1, *PRODUCE))
    assert "same PID number" in pod.run("unshare", *AS_PID_1, *CONSUME).complaint(1)


@pytest.mark.real_gpu
def test_a_reader_with_a_separate_dev_shm_is_told_so(pod):
    pod.wait_for_health("producer", pod.start(*PRODUCE))
    ended = pod.run("sh", "-c", ONLY_THE_RINGS_FILES, "sh", *CONSUME)
    assert "separate /dev/shm" in ended.complaint(1)
