"""A subscriber's side of the stream, through all its connections.

Its own thread drains the socket and beats, whatever the ring is doing. So the server never takes a
slow reader for a dead one, and credits alone bound what waits here.
"""

import contextvars
import hashlib
import math
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

import zmq

from ...outcome import Failure, Final
from ...stopping import POLL_SECONDS
from ...terminal import log
from ..peer_address import Absent, PeerAddress
from . import wire
from .connection import Connection, NotLetIn, compare_greetings
from .heap import keep_freed_messages
from .keys import subscriber_keys
from .requests import DEFAULT_RESUME_SECONDS, SubscribeOptions, seat_of_host
from .wire import Garbled, Kind, Message

_RETRY_SECONDS, _RETRY_AFTER_A_REFUSAL_SECONDS = 0.1, 5.0
_QUIET_SECONDS = 1.0
_BYE_SECONDS = 1.0


class Link:
    def __init__(self, address: PeerAddress, ring: str, options: SubscribeOptions) -> None:
        self._address, self._ring, self._options = address, ring, options
        self._keys = subscriber_keys(options.keys) if options.keys else None
        self._name = seat_of_host(options.as_host) if options.as_host else _name_for(ring)
        self._token, self._attempts = secrets.token_hex(8), 0
        self._session: str | None = None
        self._resume_seconds = options.resume_seconds or DEFAULT_RESUME_SECONDS
        self.resumes = self.new_seats = 0
        self._messages: SimpleQueue[Message | Exception] = SimpleQueue()
        # Counts of numbered messages over all sessions, and of those before the present one.
        self._received = self._done = self._before = 0
        self._untold = 0
        self._is_connected = False  # Whether the present connection has had its welcome.
        self._is_leaving, self._closing = False, threading.Event()
        self._lost_at, self._told = time.monotonic(), ""
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._run,), name="link", daemon=True
        )
        self._thread.start()

    @property
    def may_have_a_seat(self) -> bool:
        is_recent = time.monotonic() - self._lost_at < self._resume_seconds
        return self._is_connected or (self._session is not None and is_recent)

    def take(self) -> Message | None:
        """The stream's next message, or None after a short while. Follow each with `done`."""
        try:
            message = self._messages.get(timeout=POLL_SECONDS)
        except Empty:
            return None
        if isinstance(message, Exception):
            raise message
        return message

    def done(self, *, frees_a_slot: bool = True) -> None:
        """Word of a large block's pieces is only credit, so it can be saved up."""
        self._untold += 1
        if frees_a_slot or self._untold >= wire.WINDOW // 4:
            self._done, self._untold = self._done + self._untold, 0
            os.eventfd_write(self._wake, 1)

    def leave(self) -> None:
        """Have the server send what it has taken for us, and then the end."""
        self._is_leaving = True
        os.eventfd_write(self._wake, 1)

    def close(self) -> None:
        """Gives the seat up."""
        if not self._closing.is_set():
            self._closing.set()
            os.eventfd_write(self._wake, 1)
            self._thread.join(3 * _BYE_SECONDS)  # It may be waiting for a name server.
            if not self._thread.is_alive():
                os.close(self._wake)

    def _run(self) -> None:
        keep_freed_messages()
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        try:
            while not self._closing.is_set():
                try:
                    self._try_a_connection(context)
                except Absent as why:
                    self._wait_to_try_again(why)
        except Exception as error:
            self._messages.put(error)
        finally:
            context.term()

    def _try_a_connection(self, context: "zmq.Context[zmq.Socket[bytes]]") -> None:
        try:
            hosts = sorted(self._address.resolve(), key=lambda each: ":" in each)
        except Failure:
            raise Absent("its name is not known") from None
        self._attempts += 1
        host = hosts[(self._attempts - 1) % len(hosts)]
        greet = partial(compare_greetings, host, self._address.port, has_keys=bool(self._keys))
        if self._session is None:
            greet()
        connection, linger = Connection(context, self._keys), 0.0
        try:
            patience = max(self._silence_seconds(), 2.0)
            connection.open(host, self._address.port, patience, self._closing.is_set)
            connection.send(self._hello())
            self._converse(connection)
            connection.send(self._acknowledgement(Kind.BYE))
            linger = _BYE_SECONDS
        except NotLetIn:
            greet()  # In case it had only ended just then.
            raise
        finally:
            connection.close(linger)

    def _hello(self) -> bytes:
        options = self._options
        hello = wire.Hello(
            name=self._name,
            token=self._token,
            attempt=self._attempts,
            session=self._session,
            label=socket.gethostname(),
            lossy=options.lossy,
            group=options.group,
            resume_seconds=options.resume_seconds,
            host=options.as_host,
            ring=self._ring if options.as_host else None,
        )
        return wire.header(Kind.HELLO, self._received - self._before) + wire.to_json(hello)

    def _converse(self, connection: Connection) -> None:
        """Until we are closed. Raises Absent."""
        heard_at = time.monotonic()
        said, said_at = b"", -math.inf
        try:
            while not self._closing.is_set():
                now = time.monotonic()
                while (message := connection.receive()) is not None:
                    self._hear(message)
                    heard_at = now
                if now - heard_at > self._silence_seconds():
                    raise Absent("it has fallen silent")
                beat = wire.beat_seconds(self._resume_seconds)
                news = self._acknowledgement(Kind.LEAVE if self._is_leaving else Kind.ACK)
                if self._is_connected and (news != said or now - said_at >= beat):
                    connection.send(news)
                    said, said_at = news, now
                connection.wait(beat / 2, self._wake)
                with suppress(BlockingIOError):
                    os.eventfd_read(self._wake)
        finally:
            if self._is_connected:
                # Time in which this process was stopped says nothing of the server.
                self._lost_at = max(heard_at, time.monotonic() - self._silence_seconds())
            self._is_connected = False

    def _hear(self, message: Message) -> None:
        kind = message.kind
        if kind >= Kind.RING and self._is_connected:
            if message.number != self._received - self._before:
                raise Garbled("sent a message out of order")
            if self._received >= self._done + wire.WINDOW:
                raise Garbled("sent more than it had credit for")
            self._received += 1
            self._messages.put(message)
        elif kind is Kind.WELCOME and not self._is_connected:
            self._be_welcomed(wire.read(wire.Welcome, message.body))
        elif kind is Kind.REFUSED:
            reason = wire.read(wire.Refused, message.body).reason
            raise Final(f"{self._address.name} has refused this subscriber: {reason:.500}.")
        elif kind is Kind.GONE:
            raise Absent("it has given our seat up")
        elif kind is not Kind.BEAT:
            raise Garbled(f"sent {kind.name} out of turn")

    def _be_welcomed(self, welcome: wire.Welcome) -> None:
        if not 0 < welcome.resume_seconds < math.inf or len(welcome.session) > 64:
            raise Garbled("sent a WELCOME that is out of range")
        name = self._address.name
        if welcome.session == self._session:
            self.resumes += 1
            log.info("resumed with %s, and nothing is lost", name)
        elif self._session is not None:
            self.new_seats += 1
            log.warning("%s is back, with a new seat. Any rows that went by will be a gap", name)
        elif welcome.resume_seconds < (self._options.resume_seconds or 0):
            log.warning("%s keeps a seat for only %g s", name, welcome.resume_seconds)
        if welcome.session != self._session:
            self._session, self._before = welcome.session, self._received
        self._resume_seconds, self._told, self._is_connected = welcome.resume_seconds, "", True

    def _acknowledgement(self, kind: Kind) -> bytes:
        """An earlier session's messages, while they wait here, take their room from the credit."""
        done = self._done - self._before
        return wire.with_credit(kind, max(0, done), max(0, done + wire.WINDOW))

    def _silence_seconds(self) -> float:
        return max(self._resume_seconds / 3, 1.0)

    def _wait_to_try_again(self, why: Absent) -> None:
        name, timeout = self._address.name, self._options.connect_timeout
        waited, is_refused = time.monotonic() - self._lost_at, isinstance(why, NotLetIn)
        if self._closing.is_set():
            return
        if self._session is not None:
            if waited > self._resume_seconds + timeout:
                raise Final(
                    f"{name} has been out of reach for {waited:.0f} s: {why}. The stream is cut "
                    "short. To wait longer, raise --connect-timeout."
                )
            if not self._told:
                log.warning("lost %s: %s. Trying again", name, why)
                self._told = str(why)
        elif is_refused and timeout < math.inf:
            raise Final(f"cannot subscribe to {name}: {why}. Give both ends the same --keys.")
        elif waited > timeout:
            raise Final(
                f"cannot connect to {name}: {why}. Check the address and start `ipcpipe serve` "
                f"there, or give a --connect-timeout longer than {timeout:g} s."
            )
        elif (waited > _QUIET_SECONDS and not self._told) or (
            is_refused and self._told != str(why)
        ):
            log.info("waiting for %s: %s", name, why)
            self._told = str(why)
        # Each try is a line in the server's log.
        is_lasting = is_refused and (self._session is None or waited > self._resume_seconds)
        self._closing.wait(_RETRY_AFTER_A_REFUSAL_SECONDS if is_lasting else _RETRY_SECONDS)


def _name_for(ring: str) -> str:
    """No two live writers have one ring in one /dev/shm, and a restarted one has the same."""
    boot = Path("/proc/sys/kernel/random/boot_id")  # Some sandboxes have none.
    host = boot.read_text() if boot.exists() else secrets.token_hex(8)
    place = f"{host} {os.stat('/dev/shm').st_dev} {ring}"
    return hashlib.sha256(place.encode()).hexdigest()[:32]
