"""One connection to a PUSH or a PUB socket, whichever the sink turns out to have.

ZeroMQ would reconnect by itself and hide the break. So each connection has a socket of its own,
whose monitor tells of the handshake and of the end.
"""

import time
from contextlib import ExitStack

import zmq
from zmq.utils.monitor import recv_monitor_message

from ...net.peer_address import Absent
from ...stopping import POLL_SECONDS, Stop

MAX_MESSAGE_BYTES = 256 << 20
_OPTIONS = {
    zmq.LINGER: 0,
    zmq.MAXMSGSIZE: MAX_MESSAGE_BYTES,
    zmq.RCVHWM: 16,
    # Days. Turning it off would discard the messages that came just before a close.
    zmq.RECONNECT_IVL: 1 << 29,
    # A sender whose cable is pulled sends no close. These find it out in about 15 s.
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 5,
    zmq.TCP_KEEPALIVE_INTVL: 2,
    zmq.TCP_KEEPALIVE_CNT: 5,
}
_RETRY_EVENT_SECONDS = 2.0


class NotASink(Exception):
    """Something answers, but not as a PUSH or a PUB socket does."""


class Closed(Exception):
    """The connection has ended, and every message before that has been returned."""


class Garbled(Exception):
    """ZeroMQ itself ended the connection, over what the sender sent."""


class SinkSocket:
    def __init__(self, kind: int, key: bytes) -> None:
        self.is_pub = kind == zmq.SUB
        self._ending: Exception | None = None
        with ExitStack() as undo:
            context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
            undo.callback(context.destroy, linger=0)
            self._socket = context.socket(kind)
            for option, value in _OPTIONS.items():
                self._socket.set(option, value)
            if self.is_pub:
                self._socket.subscribe(key)
            self._monitor = self._socket.get_monitor_socket()
            undo.callback(self._socket.disable_monitor)
            self._poller = zmq.Poller()
            self._poller.register(self._socket, zmq.POLLIN)
            self._poller.register(self._monitor, zmq.POLLIN)
            self.close = undo.pop_all().close

    @classmethod
    def connect(
        cls, port: int, key: bytes, stop: Stop, address: str, seconds: float
    ) -> "SinkSocket":
        """Raises Absent or NotASink."""
        # PULL goes first: an old PUSH socket deals messages even to a client that it then refuses.
        for kind in (zmq.PULL, zmq.SUB):
            with ExitStack() as undo:
                socket = cls(kind, key)
                undo.callback(socket.close)
                if socket._shake_hands(address, port, time.monotonic() + seconds, stop):
                    undo.pop_all()
                    return socket
        raise NotASink

    def receive(self) -> list[memoryview] | None:
        """A message's frames, or None if none came in POLL_SECONDS. Raises Closed or Garbled."""
        if (frames := self._receive_now()) is not None:
            return frames
        if self._ending is not None:
            raise self._ending
        self._poller.poll(int(1000 * POLL_SECONDS))
        if self._next_event(0) == zmq.EVENT_DISCONNECTED:
            # It plans to reconnect after a close, and not after a breach of its protocol.
            was_closed = self._next_event(_RETRY_EVENT_SECONDS) == zmq.EVENT_CONNECT_RETRIED
            self._ending = Closed() if was_closed else Garbled()
        return self._receive_now()

    def _receive_now(self) -> list[memoryview] | None:
        try:
            frames = [self._socket.recv(zmq.NOBLOCK, copy=False)]
        except zmq.Again:
            return None
        while frames[-1].more:
            frames.append(self._socket.recv(copy=False))
        return [frame.buffer for frame in frames]

    def _shake_hands(self, address: str, port: int, deadline: float, stop: Stop) -> bool:
        is_ipv6, is_connected = ":" in address, False
        self._socket.set(zmq.IPV6, is_ipv6)
        self._socket.connect(f"tcp://[{address}]:{port}" if is_ipv6 else f"tcp://{address}:{port}")
        while time.monotonic() < deadline:
            if stop.requested:
                raise InterruptedError
            match self._next_event(POLL_SECONDS):
                case zmq.EVENT_CONNECTED:
                    is_connected = True
                case zmq.EVENT_HANDSHAKE_SUCCEEDED:
                    return True
                case zmq.EVENT_DISCONNECTED:
                    return False
                case zmq.EVENT_CONNECT_RETRIED:
                    raise Absent("nothing is listening")
        raise NotASink if is_connected else Absent("nothing answers")

    def _next_event(self, seconds: float) -> int | None:
        if not self._monitor.poll(int(1000 * seconds)):
            return None
        return recv_monitor_message(self._monitor)["event"]
