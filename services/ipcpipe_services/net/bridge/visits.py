"""Telling from a server socket's monitor who was turned away.

ZeroMQ itself ends a connection over keys or a length, and only the monitor tells. Its events come
from several threads, and one about a handshake does not say whose it was.
"""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import zmq

_NOT_A_SUBSCRIBER = "did not speak as a subscriber does, or sent a message that is too large"
_WRONG_KEYS = "does not have these keys. Give both ends the same --keys"
_HAS_KEYS = "wants keys, and this server has none. Give both ends the same --keys"


class Refusal(NamedTuple):
    address: str  # Empty if the connection was over too soon.
    why: str


@dataclass
class _Visit:
    address: str
    is_answered: bool = False  # Or else its end is a refusal that nobody has told of.


class Visits:
    def __init__(self, *, has_keys: bool) -> None:
        self._has_keys = has_keys
        self._open: dict[int, _Visit] = {}  # By file descriptor.
        self._ended_early: set[int] = set()
        self._handshake_faults: list[str | None] = []  # None if the peer only hung up.

    def note_a_message(self, fd: int, address: str) -> None:
        self._open.setdefault(fd, _Visit(address)).is_answered = True

    def note_an_event(self, kind: int, value: int) -> Refusal | None:
        if kind == zmq.EVENT_ACCEPTED and value in self._ended_early:
            self._ended_early.remove(value)
        elif kind == zmq.EVENT_ACCEPTED:
            self._open.setdefault(value, _Visit(_address_at(value)))
        elif kind == zmq.EVENT_HANDSHAKE_FAILED_AUTH or (
            kind == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL and self._has_keys
        ):
            self._handshake_faults.append(_WRONG_KEYS)
        elif kind == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL:
            is_mismatch = value == zmq.PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH
            self._handshake_faults.append(_HAS_KEYS if is_mismatch else _NOT_A_SUBSCRIBER)
        elif kind == zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL:
            self._handshake_faults.append(None)
        elif kind == zmq.EVENT_DISCONNECTED:
            return self._end(value)
        return None

    def _end(self, fd: int) -> Refusal | None:
        if fd not in self._open:  # One thread can end it before another has told of accepting it.
            self._ended_early.add(fd)
        visit, faults, why = self._open.pop(fd, _Visit("")), self._handshake_faults, None
        if not visit.is_answered:
            why = faults.pop() if faults else _NOT_A_SUBSCRIBER
        del faults[len(self._open) :]
        return None if why is None else Refusal(visit.address, why)


def _address_at(fd: int) -> str:
    """Empty if the connection is already over."""
    with suppress(OSError, IndexError):
        copy = os.dup(fd)
        try:
            connection = socket.socket(fileno=copy)
        except OSError:
            os.close(copy)
            raise
        with connection:
            return str(connection.getpeername()[0])
    return ""
