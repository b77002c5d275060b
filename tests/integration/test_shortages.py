"""Running out of descriptors or inodes, at each place in turn."""

import errno
import json
import os
import resource
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest

import ipcpipe
from ipcpipe_services.outcome import Failure, describe
from tests.support.commands import PATIENCE
from tests.support.rings import files_of, small_ring

REMEDY = r"limit of \d+ open files\. Raise it with `ulimit -n`"
UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]

# Gives each command too few inodes, and at last just enough.
SWEEP = """
import io, json, os, subprocess, sys, threading, ipcpipe
from contextlib import redirect_stdout
from ipcpipe_services.cli import run_command_line

def run(*command):
    sys.argv[1:] = [*command, "--json"]
    with redirect_stdout(io.StringIO()) as printed:
        run_command_line()
    return json.loads(printed.getvalue()).get("error")

def produce():
    return run("produce", "rx", "--source=tone", "--blocks=1", "--device=cpu")

def record():
    def send():
        writer.wait_for_readers(1)
        writer.append(bytearray(8))
        writer.close()

    with ipcpipe.create("rx", (8,), "u1", device="cpu") as writer:
        threading.Thread(target=send, daemon=True).start()
        return run("consume", "rx", "record", "--output=x.sigmf-data")

def mount(folder, options):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True)

trials = ("/dev/shm", (0, 1, 65, 66), produce), (os.getcwd(), range(3), record)
for folder, counts, attempt in trials:
    mount(folder, "nr_inodes=1")
    os.chdir(os.getcwd())
    for count in counts:
        mount(folder, f"remount,nr_inodes={1 + count}")
        print(json.dumps([attempt(), sorted(os.listdir(folder))]))
    mount(folder, "remount,nr_inodes=1000")  # A ring keeps an inode until its last view is freed.
"""


@contextmanager
def descriptors_left(count):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as undo:
        undo.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        highest = max(map(int, os.listdir("/proc/self/fd")))
        resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 1 + count, limits[1]))
        held = []
        with suppress(OSError):
            while True:
                held.append(os.open("/", os.O_PATH))
        for _ in range(count):
            os.close(held.pop())
        for each in held:
            undo.callback(os.close, each)
        yield


@pytest.mark.parametrize("count", range(3))
def test_a_writer_short_of_descriptors_leaves_nothing(name, count):
    with descriptors_left(count), pytest.raises(ipcpipe.RingError, match=REMEDY):
        small_ring(name, "cpu")
    assert not files_of(name)
    with descriptors_left(3):
        small_ring(name, "cpu").close()


@pytest.mark.parametrize("count", range(3))
@pytest.mark.parametrize("call", [ipcpipe.attach, ipcpipe.status])
def test_a_reader_short_of_descriptors_takes_no_seat(name, make_writer, call, count):
    make_writer("cpu")
    with descriptors_left(count), pytest.raises(ipcpipe.RingError, match=REMEDY):
        call(name)
    with descriptors_left(3):
        assert ipcpipe.status(name).readers == ()


@pytest.mark.parametrize("ending", ["close", "abort"])
def test_a_writer_with_no_descriptor_left_still_removes_its_ring(name, make_writer, ending):
    writer = make_writer("cpu")
    with descriptors_left(0):
        getattr(writer, ending)()
    assert not files_of(name)


@pytest.mark.parametrize("count", range(2))
def test_clean_short_of_descriptors_does_not_claim_to_be_done(name, count):
    path = f"/dev/shm/ipcpipe.{name}"
    os.close(os.open(path, os.O_CREAT, 0o600))  # As a writer leaves it when killed at its start.
    with descriptors_left(count), pytest.raises(ipcpipe.RingError, match=REMEDY):
        ipcpipe.clean(name)
    assert ipcpipe.clean(name) == [name]


@pytest.mark.parametrize(
    ("code", "remedy"), [(errno.EMFILE, "`ulimit -n`"), (errno.ENFILE, "fs.file-max")]
)
def test_a_shortage_replaces_the_remedy_and_keeps_the_facts(code, remedy):
    facts = f"cannot write a. b: {os.strerror(code)}. Its first 3 rows are kept."
    failure = Failure(f"{facts} Change --output.")
    failure.__context__ = OSError(code, os.strerror(code))
    message = describe(failure)
    assert message.startswith(facts)
    assert remedy in message
    assert "--output" not in message


@pytest.mark.parametrize("limit", [5, 7])
def test_a_command_short_of_descriptors_says_so(name, command, limit):
    def lower():
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))

    ended = command("produce", name, "--source=tone", "--device=cpu", preexec_fn=lower).end()
    assert f"limit of {limit} open files. Raise it" in ended.complaint(1)


def test_commands_short_of_inodes_say_so_and_leave_nothing(tmp_path):
    if subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("a mount namespace is not allowed here")
    sweep = [*UNSHARE, sys.executable, "-c", SWEEP]
    printed = subprocess.check_output(sweep, cwd=tmp_path, timeout=PATIENCE)
    results = [json.loads(line) for line in printed.splitlines()]
    for error, left in results[:3]:
        assert ("no free inodes, and a ring needs 66" in error, left) == (True, [])
    assert results[3] == [None, []]
    for error, left in results[4:6]:
        assert ("has run out of inodes. Remove files" in error, left) == (True, [])
    assert results[6] == [None, ["x.sigmf-data", "x.sigmf-meta"]]
