"""A server's socket: where it may listen, who is let in, and one log line for each who is not."""

import ipaddress
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import zmq
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from ...outcome import BadUsage, Failure
from ...terminal import log
from ..peer_address import PeerAddress
from . import wire
from .keys import Keys, server_keys
from .outlet import Outbox, Outlet
from .requests import ServeRequest
from .visits import Visits
from .wire import Kind

_EXAMPLE = "tcp://127.0.0.1:7460"
_OPTIONS = {
    zmq.LINGER: 0,
    zmq.MAXMSGSIZE: wire.MOST_BYTES_TO_A_SERVER,
    zmq.RCVHWM: 256,
    zmq.SNDHWM: 8 * wire.WINDOW,  # Credits keep a subscriber well below this.
    zmq.HANDSHAKE_IVL: 10_000,
    zmq.ZAP_DOMAIN: b"ipcpipe",  # Even with no keys, since that shuts out ZeroMQ's oldest protocol.
    # Only to be rid of connections whose host has gone. Beats decide who is alive.
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 60,
}
_MOST_IO_THREADS = 8
_MOST_AT_ONCE = 64
_MOST_LINES_A_MINUTE = 30


class Unguarded(BadUsage):
    """It would listen beyond loopback, with no keys and no leave to."""


class Peer(NamedTuple):
    """One connection."""

    route: bytes
    address: str
    fd: int


def check_listening(request: ServeRequest) -> tuple[str, Keys | None]:
    """Returns ZeroMQ's name for the address, and the keys."""
    if not request.address.lower().startswith("tcp://"):
        raise BadUsage(f"{request.address!r} is not a TCP address. Write it like {_EXAMPLE}.")
    address = PeerAddress.parse(request.address.replace("//*:", "//0.0.0.0:"), _EXAMPLE)
    try:
        host = min(address.resolve(), key=lambda each: ":" in each)
    except Failure:
        raise Failure(f"cannot find {address.host}. Give one of this host's addresses.") from None
    if not (request.keys or request.trusted_network or ipaddress.ip_address(host).is_loopback):
        raise Unguarded(
            f"other hosts can reach {address.name}. Make keys with `ipcpipe keygen DIR` and give "
            "--keys their folder, or give --trusted-network to let anyone there read the ring."
        )
    endpoint = f"tcp://[{host}]:{address.port}" if ":" in host else f"tcp://{host}:{address.port}"
    return endpoint, server_keys(request.keys) if request.keys else None


class Listener:
    """For one thread. Others send through an Outlet."""

    def __init__(self, request: ServeRequest) -> None:
        self.endpoint, self._keys = check_listening(request)
        self.refusals = 0
        self._visits = Visits(has_keys=self._keys is not None)
        self._refused: dict[bytes, None] = {}  # Routes, oldest first.
        self._minute, self._lines = 0.0, 0
        with ExitStack() as undo:
            threads = min(_MOST_IO_THREADS, len(os.sched_getaffinity(0)))
            self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context(threads)
            undo.callback(self._context.destroy, linger=0)
            self._guard = self._context.socket(zmq.REP)
            self._guard.bind("inproc://zeromq.zap.01")
            self._outbox = Outbox()
            undo.callback(self._outbox.close)
            self._router = self._context.socket(zmq.ROUTER)
            self._monitor = self._router.get_monitor_socket()
            undo.callback(self._router.disable_monitor)
            self._bind()
            self._poller = zmq.Poller()
            for each in (self._router, self._outbox.fd, self._guard, self._monitor):
                self._poller.register(each, zmq.POLLIN)
            self.close = undo.pop_all().close

    def outlet_to(self, peer: Peer) -> Outlet:
        return Outlet(self._outbox, peer.route, peer.fd)

    def send(self, peer: Peer, first_frame: bytes) -> None:
        self._router.send_multipart([peer.route, first_frame, b""])

    def refuse(self, peer: Peer, why: str) -> None:
        """`why` finishes a sentence about the peer."""
        if peer.route not in self._refused:
            self.refuse_quietly(peer, why)
            self._tell_of_a_refusal(peer.address, why)

    def refuse_quietly(self, peer: Peer, why: str) -> None:
        """For a refusal that has already been logged and counted."""
        self._refused[peer.route] = None
        if len(self._refused) > 4096:
            del self._refused[next(iter(self._refused))]
        self.send(peer, wire.header(Kind.REFUSED) + wire.to_json(wire.Refused(f"it {why}")))

    def exchange(self, seconds: float) -> Iterator[tuple[Peer, wire.Message]]:
        """Send what waits in the outbox, and give what has come."""
        ready = dict(self._poller.poll(int(1000 * seconds)))
        if self._outbox.fd in ready:
            self._outbox.empty_into(self._router)
        if self._guard in ready:
            self._admit_or_not()
        if self._monitor in ready:
            self._note_event()
        if self._router in ready:
            yield from self._receive()

    def _bind(self) -> None:
        router = self._router
        for option, value in _OPTIONS.items():
            router.set(option, value)  # type: ignore[arg-type]
        router.set(zmq.IPV6, "[" in self.endpoint)
        if self._keys is not None:
            router.set(zmq.CURVE_SERVER, 1)
            router.set(zmq.CURVE_SECRETKEY, self._keys.secret)
        try:
            router.bind(self.endpoint)
        except zmq.ZMQError as error:
            raise Failure(
                f"cannot listen on {self.endpoint}: {os.strerror(error.errno or 0)}. Give one of "
                "this host's addresses, and a free port."
            ) from None

    def _receive(self) -> Iterator[tuple[Peer, wire.Message]]:
        for _ in range(_MOST_AT_ONCE):
            try:
                route, first, *rest = self._router.recv_multipart(zmq.NOBLOCK, copy=False)
            except zmq.Again:
                return
            properties: Any = first
            peer = Peer(route.bytes, properties.get("Peer-Address"), properties.get(zmq.SRCFD))
            self._visits.note_a_message(peer.fd, peer.address)
            try:
                message = wire.parse(first.bytes)
                if rest:
                    raise wire.Garbled("sent a message of several frames")
                # ZeroMQ's own ids start with 0, which it reserves. A peer's could carry a session
                # over to a connection that its Outlet cannot cut.
                if peer.route[0]:
                    raise wire.Garbled("has set a routing id of its own")
            except wire.Garbled as error:
                self.refuse(peer, str(error))
                continue
            if peer.route not in self._refused:
                yield peer, message

    def _admit_or_not(self) -> None:
        """ZeroMQ asks this in the middle of each handshake, as its RFC 27 describes."""
        version, request, *_, last = self._guard.recv_multipart()
        is_let_in = self._keys is None or last == z85.decode(self._keys.of_the_peer)
        self._guard.send_multipart([version, request, b"200" if is_let_in else b"400", *[b""] * 3])

    def _note_event(self) -> None:
        event = recv_monitor_message(self._monitor)
        if refusal := self._visits.note_an_event(event["event"], int(event["value"])):
            self._tell_of_a_refusal(*refusal)

    def _tell_of_a_refusal(self, address: str, why: str) -> None:
        self.refusals += 1
        if time.monotonic() - self._minute > 60:
            self._minute, self._lines = time.monotonic(), 0
        self._lines += 1
        if self._lines <= _MOST_LINES_A_MINUTE:
            log.warning("refused a peer%s: it %s", address and f" at {address}", why)
        elif self._lines == _MOST_LINES_A_MINUTE + 1:
            log.warning("for the rest of this minute, refusals are only counted")
