"""One connection to a server. ZeroMQ would reconnect by itself and hide the break, so each has a
socket of its own, whose monitor tells of the handshake and of the end."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from ...stopping import POLL_SECONDS
from ..peer_address import Absent
from . import wire
from .keys import Keys

_OPTIONS = {
    zmq.LINGER: 0,
    zmq.MAXMSGSIZE: wire.MOST_BYTES_TO_A_SUBSCRIBER,
    zmq.RCVHWM: 4 * wire.WINDOW,
    # Days. Turning it off would discard the messages that came just before a close.
    zmq.RECONNECT_IVL: 1 << 29,
}
_ANSWER_SECONDS = 2.0  # A fresh try finds a mended link sooner than TCP's own, which back off.
_GREETING_START, _GREETING_BYTES = b"\xff" + bytes(7) + b"\1\x7f\3", 64
_FAILED_HANDSHAKE = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH,
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL,
    zmq.EVENT_DISCONNECTED,
)


class NotLetIn(Absent):
    """Something answers, and ends the handshake."""


def compare_greetings(host: str, port: int, *, has_keys: bool) -> None:
    """The start of ZeroMQ's handshake (its RFC 37), by hand. Raises Absent.

    To ZeroMQ, a tunnel with no server behind it looks like a server with other keys. And where only
    one end has keys, it may hang up before the server has learnt why.
    """
    ours = (b"CURVE" if has_keys else b"NULL").ljust(20, b"\0")
    try:
        with socket.create_connection((host, port), _ANSWER_SECONDS) as plain:
            plain.sendall(_GREETING_START)
            with plain.makefile("rb") as incoming:
                theirs = incoming.read(_GREETING_BYTES)
            if len(theirs) < _GREETING_BYTES or theirs[0] != _GREETING_START[0]:
                raise Absent("something answers, but not as `ipcpipe serve` does")
            if theirs[12:32] != ours:
                plain.sendall((_GREETING_START + b"\1" + ours).ljust(_GREETING_BYTES, b"\0")[11:])
                raise NotLetIn("it has no keys" if has_keys else "it needs keys")
    except ConnectionRefusedError:
        raise Absent("nothing is listening") from None
    except OSError:
        raise Absent("nothing answers") from None


class Connection:
    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", keys: Keys | None) -> None:
        self._socket = context.socket(zmq.DEALER)
        for option, value in _OPTIONS.items():
            self._socket.set(option, value)
        if keys is not None:
            self._socket.set(zmq.CURVE_PUBLICKEY, keys.public)
            self._socket.set(zmq.CURVE_SECRETKEY, keys.secret)
            self._socket.set(zmq.CURVE_SERVERKEY, keys.of_the_peer)
        self._monitor = self._socket.get_monitor_socket()
        self._has_ended = False

    def open(self, host: str, port: int, seconds: float, is_called_off: Callable[[], bool]) -> None:
        """Raises Absent. `seconds` is for the handshake."""
        self._socket.set(zmq.IPV6, ":" in host)
        self._socket.connect(f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}")
        deadline, why = time.monotonic() + _ANSWER_SECONDS, "nothing answers"
        while not is_called_off():
            event = self._next_event(POLL_SECONDS)
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                return
            if event == zmq.EVENT_CONNECTED:
                deadline, why = time.monotonic() + seconds, "it connects, but says nothing"
            elif event == zmq.EVENT_CONNECT_RETRIED:
                raise Absent("nothing is listening")
            elif event in _FAILED_HANDSHAKE:
                raise NotLetIn("it ends the handshake, so it must have other keys")
            elif event is None and time.monotonic() > deadline:
                break
        raise Absent(why)

    def send(self, frame: bytes) -> None:
        with suppress(zmq.Again):  # The next beat says the same.
            self._socket.send(frame, zmq.NOBLOCK)

    def receive(self) -> wire.Message | None:
        """It never waits. Raises Absent after the last message, or Garbled."""
        try:
            first = self._socket.recv(zmq.NOBLOCK, copy=False)
        except zmq.Again:
            if self._has_ended:
                raise Absent("the connection has ended") from None
            return None
        data = self._socket.recv(copy=False) if first.more else None
        if data is not None and data.more:
            raise wire.Garbled("sent a message of too many frames")
        return wire.parse(first.bytes, wire.NO_DATA if data is None else data.buffer)

    def wait(self, seconds: float, wake_fd: int) -> None:
        watched = [(each, zmq.POLLIN) for each in (self._socket, self._monitor, wake_fd)]
        ready: list[tuple[Any, int]] = zmq.zmq_poll(watched, int(1000 * seconds))
        if any(each is self._monitor for each, _ in ready):
            self._has_ended |= self._next_event(0) == zmq.EVENT_DISCONNECTED

    def close(self, linger_seconds: float = 0) -> None:
        self._socket.disable_monitor()
        self._monitor.close(linger=0)
        self._socket.close(linger=0 if self._has_ended else int(1000 * linger_seconds))

    def _next_event(self, seconds: float) -> int | None:
        if not self._monitor.poll(int(1000 * seconds)):
            return None
        return recv_monitor_message(self._monitor)["event"]
