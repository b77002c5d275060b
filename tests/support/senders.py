"""Senders on the loopback interface, and a source running into a ring that the test reads."""

import shutil
import socket
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import ipcpipe
from ipcpipe_services.node import Node
from ipcpipe_services.options import Options
from ipcpipe_services.sources import open_source
from ipcpipe_services.sources.producer import ProducerOptions, produce
from ipcpipe_services.stopping import Stop
from tests.support.commands import ROOT

PATIENCE = 60
GREETING = b"RTL0" + struct.pack(">II", 5, 29)
DEBIAN_PYTHON = "/usr/bin/python3"  # GNU Radio is not on PyPI.


def needs(*programs):
    missing = [each for each in programs if not shutil.which(each)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(*command, **options):
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def flowgraph(kind, tagging, **options):
    """Gives the process of flowgraph.py and its port, or skips the test."""
    python, port = [DEBIAN_PYTHON, "-I"], free_port()
    probe = "import importlib.util as u; exit(not u.find_spec('gnuradio'))"
    if not shutil.which(DEBIAN_PYTHON) or subprocess.call([*python, "-c", probe]):
        pytest.skip("needs GNU Radio")
    with running(
        *python, ROOT / "tests/support/flowgraph.py", kind, tagging, port, **options
    ) as graph:
        yield graph, port


@contextmanager
def tcp_server(first_bytes):
    """Greets each client. `accepted()` gives the first one's socket."""
    clients, has_client = [], threading.Event()

    def serve():
        try:
            while True:
                clients.append(listener.accept()[0])
                clients[-1].settimeout(PATIENCE)
                clients[-1].sendall(first_bytes)
                has_client.set()
        except OSError:
            pass

    def accepted():
        assert has_client.wait(PATIENCE)
        return clients[0]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield SimpleNamespace(port=listener.getsockname()[1], accepted=accepted)
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
            for client in clients:
                client.close()


class Producing:
    """`produce` on a thread, with one reader. It has opened the source when this returns."""

    def __init__(self, name, spec, *, block_bytes=None, slots=None, blocks=None, **options):
        self.stop, self.blocks = Stop(), []
        with ExitStack() as undo:
            self.source = undo.enter_context(closing(open_source(str(spec), Options(**options))))
            ring = ProducerOptions("cpu", 1, block_bytes, slots, blocks, None, 0)
            pool = undo.enter_context(ThreadPoolExecutor())
            undo.callback(self.stop.request)
            self._outcome = pool.submit(produce, name, self.source, ring, self.stop, Node())
            self.reader = undo.enter_context(ipcpipe.attach(name, timeout=PATIENCE))
            self.close = undo.pop_all().close

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def receive(self):
        block = self.reader.receive(timeout=PATIENCE)
        time_ns = block.time_ns if block.time_known else None
        fields = dict(offset=block.offset, time_ns=time_ns, metadata=block.metadata)
        self.blocks.append(SimpleNamespace(array=block.array.copy(), **fields))
        block.release()
        return self.blocks[-1]

    def read_rows(self, rows):
        while sum(len(block.array) for block in self.blocks) < rows:
            self.receive()

    def end(self):
        """Reads to the end. `is_clean` is what the reader saw, and `failure` what the user does."""
        with pytest.raises((ipcpipe.EndOfStream, ipcpipe.WriterLost)) as ending:
            self.read_rows(float("inf"))
        self.is_clean = ending.type is ipcpipe.EndOfStream
        outcome = self._outcome.result(PATIENCE)
        self.summary, self.failure = outcome.summary, outcome.failure and str(outcome.failure)
        return self

    @property
    def samples(self):
        return np.concatenate([block.array for block in self.blocks])

    @property
    def data(self):
        return b"".join(block.array.tobytes() for block in self.blocks)


def symbol(text):
    return b"\2" + struct.pack(">H", len(text)) + text.encode()


def real(number):
    return b"\4" + struct.pack(">d", number)


def timestamp(seconds, fraction):
    return b"\x0c\0\0\0\2\x0b" + struct.pack(">Q", seconds) + real(fraction)


def tagged(offset, items, *tags):
    """A GNU Radio sink's message. A tag is an offset, a key and a serialised value."""
    header = struct.pack("<HBQQ", 0x5FF0, 1, offset, len(tags))
    parts = [struct.pack("<Q", at) + symbol(key) + value + b"\1" for at, key, value in tags]
    return header + b"".join(parts) + bytes(items)
