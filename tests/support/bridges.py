"""Both ends of a bridge as real commands, and a link between them that a test can break."""

import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress

import zmq

import ipcpipe
from tests.support.commands import PATIENCE, Ended
from tests.support.rings import wait_until


def free_port():
    """From below the range that Linux gives to clients, so that none takes it meanwhile."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 20000 + int.from_bytes(os.urandom(2)) % 12000))
            return probe.getsockname()[1]


class Logged:
    """A command whose log can be read while it runs."""

    def __init__(self, *arguments):
        self._log = os.memfd_create("log")
        self.process = subprocess.Popen(
            [sys.executable, "-m", "ipcpipe", *map(str, arguments), "--json"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )

    def log(self):
        return os.pread(self._log, 1 << 24, 0).decode()

    def lines_with(self, text):
        return [line for line in self.log().splitlines() if text in line]

    def says(self, text, times=1):
        def has_said():
            has_ended = self.process.poll() is not None
            assert len(self.lines_with(text)) >= times or not has_ended, self.log()
            return len(self.lines_with(text)) >= times

        wait_until(has_said)

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def end(self):
        out, _ = self.process.communicate(timeout=PATIENCE)
        return Ended(self.process.returncode, out.decode(), self.log())

    def dispose(self):
        with self.process:
            self.process.kill()
        os.close(self._log)


class Wire:
    """A TCP relay on loopback. While it is cut nothing passes, and nothing is closed."""

    def __init__(self, to_port, at=None):
        self._to, self.delay = to_port, 0.0
        self._listener = socket.create_server(at or ("127.0.0.1", free_port()))
        self.port = self._listener.getsockname()[1]
        self._towards_server, self._towards_subscriber = threading.Event(), threading.Event()
        self._sockets, self._is_closed = set(), False
        self.passed = bytearray()  # The start of what went towards subscribers.
        self.mend()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._towards_server.clear()
        self._towards_subscriber.clear()

    def cut_towards_server(self):
        self._towards_server.clear()

    def cut_towards_subscriber(self):
        self._towards_subscriber.clear()

    def mend(self):
        self._towards_server.set()
        self._towards_subscriber.set()

    def reset(self):
        """End every connection, losing what is in flight."""
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._is_closed = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.reset()
        self.mend()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=(near,), daemon=True).start()

    def _relay(self, near):
        with near, socket.socket() as far, suppress(OSError):
            self._sockets.add(near)
            try:
                self._towards_server.wait()
                far.connect(("127.0.0.1", self._to))
                for each in (near, far):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                back = threading.Thread(
                    target=self._copy, args=(far, near, self._towards_subscriber), daemon=True
                )
                back.start()
                self._copy(near, far, self._towards_server)
                back.join()
            finally:
                self._sockets.discard(near)

    def _copy(self, source, target, gate):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                gate.wait()
                time.sleep(self.delay)
                if gate is self._towards_subscriber and len(self.passed) < 1 << 20:
                    self.passed += data
                target.sendall(data)
        gate.wait()
        for each in (source, target):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


REFUSED, HELLO, ACK, LEAVE, BYE, WELCOME, BEAT, GONE, RING, BLOCKS, MORE, END = range(12)


def frame(kind, number=0, body=b"", version=1):
    """As docs/bridge-protocol.md lays it out."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return b"IPCB" + struct.pack("<HHQ", version, kind, number) + body


def hello(**changes):
    said = {"name": "by hand", "token": "1", "attempt": 1, "session": None, "label": "by hand"}
    said |= {"lossy": False, "group": None, "resume_seconds": None, "host": None, "ring": None}
    return frame(HELLO, 0, said | changes)


def acknowledgement(done, credit, kind=ACK):
    return frame(kind, done, struct.pack("<Q", credit))


def next_message(zmq_socket, *, apart_from=(BEAT,)):
    """Its kind, number, body and data."""
    while True:
        assert zmq_socket.poll(1000 * PATIENCE)
        first, *data = zmq_socket.recv_multipart()
        _, kind, number = struct.unpack_from("<HHQ", first, 4)
        if kind not in apart_from:
            return kind, number, first[16:], b"".join(data)


class Bridges:
    """A test's servers and subscribers. The first ring is `name`, and the far ones `name-N`."""

    def __init__(self, name, cleanup):
        self.name, self.port, self._cleanup = name, free_port(), cleanup

    def serve(self, *options):
        server = self._start("serve", self.name, f"tcp://127.0.0.1:{self.port}", *options)
        server.says("serving")
        return server

    def subscribe(self, *options, far=1, port=None, device="cpu", readers=1):
        ring, source = f"{self.name}-{far}", f"ring://127.0.0.1:{port or self.port}"
        self._cleanup.callback(ipcpipe.clean, ring)
        options = "--device", device, "--readers", readers, *options
        return self._start("produce", ring, "--source", source, *options)

    def far_reader(self, far=1, **options):
        reader = ipcpipe.attach(f"{self.name}-{far}", timeout=PATIENCE, **options)
        return self._cleanup.enter_context(reader)

    def wire(self):
        wire = Wire(self.port)
        self._cleanup.callback(wire.close)
        return wire

    def by_hand(self, kind=zmq.DEALER, **options):
        context = zmq.Context()
        self._cleanup.callback(context.destroy, linger=0)
        peer = context.socket(kind)
        self._cleanup.callback(peer.close, linger=0)
        peer.set(zmq.RECONNECT_IVL, 1 << 29)
        for option, value in options.items():
            setattr(peer, option, value)
        (peer.bind if kind == zmq.ROUTER else peer.connect)(f"tcp://127.0.0.1:{self.port}")
        return peer

    def _start(self, *arguments):
        command = Logged(*arguments)
        self._cleanup.callback(command.dispose)
        return command
