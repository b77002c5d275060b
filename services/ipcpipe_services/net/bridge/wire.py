"""The messages between a server and a subscriber. Nothing in one is believed unchecked."""

import json
import struct
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

VERSION = 1
PIECE_BYTES = 1 << 20  # The most rows' bytes in a message.
WINDOW = 64  # How many numbered messages a subscriber has room for.
MOST_BYTES_TO_A_SERVER = 4096  # Of a frame, as is the next.
MOST_BYTES_TO_A_SUBSCRIBER = 2 << 20
MOST_OFFSET = 1 << 62
NO_DATA = memoryview(b"")

_MAGIC = b"IPCB"
_HEADER = struct.Struct("<4sHHQ")
_CREDIT = struct.Struct("<Q")
_Body = TypeVar("_Body")


class Kind(IntEnum):
    REFUSED = 0  # The same in every version, so that any peer can be told why.
    HELLO = 1
    ACK = 2
    LEAVE = 3
    BYE = 4
    WELCOME = 5
    BEAT = 6
    GONE = 7
    # These are the stream. They are numbered, need credit, and are kept until acknowledged.
    RING = 8
    BLOCKS = 9
    MORE = 10
    END = 11


_KINDS = tuple(Kind)


class Garbled(Exception):
    """A peer has broken the protocol. The text finishes a sentence about that peer."""


class Message(NamedTuple):
    kind: Kind
    number: int
    body: bytes
    data: memoryview


@dataclass(frozen=True)
class Hello:
    name: str  # Stays the same when the subscriber is restarted.
    token: str  # Does not.
    attempt: int
    session: str | None  # The one to resume.
    label: str
    lossy: bool
    group: str | None
    resume_seconds: float | None
    host: str | None  # In a pipeline: the subscriber's, and the ring that it expects.
    ring: str | None


@dataclass(frozen=True)
class Welcome:
    session: str
    resume_seconds: float


@dataclass(frozen=True)
class Refused:
    reason: str


@dataclass(frozen=True)
class End:
    is_clean: bool
    is_last: bool
    generation: str | None  # Of the ring that has ended. None for a pipeline's whole stream.
    offset: int | None
    reason: str

    @classmethod
    def of_a_failure(cls, reason: str) -> "End":
        """One that is no writer's crash, and that no ring will follow."""
        return cls(is_clean=False, is_last=True, generation=None, offset=None, reason=reason)


def header(kind: Kind, number: int = 0) -> bytes:
    return _HEADER.pack(_MAGIC, VERSION, kind, number)


def with_credit(kind: Kind, done: int, limit: int) -> bytes:
    return header(kind, done) + _CREDIT.pack(limit)


def credit_in(message: Message) -> int:
    if len(message.body) != _CREDIT.size:
        raise Garbled("sent a credit of the wrong length")
    return int(_CREDIT.unpack(message.body)[0])


def parse(first_frame: bytes, data: memoryview = NO_DATA) -> Message:
    if len(first_frame) < _HEADER.size or not first_frame.startswith(_MAGIC):
        raise Garbled("sent something that is not of ipcpipe's bridge")
    _, version, kind, number = _HEADER.unpack_from(first_frame)
    if version != VERSION and kind != Kind.REFUSED:
        raise Garbled(
            f"speaks version {version} of the bridge, and its peer version {VERSION}. Install one "
            "release of ipcpipe on both hosts"
        )
    if kind >= len(_KINDS):
        raise Garbled(f"sent a message of the unknown kind {kind}")
    return Message(_KINDS[kind], number, first_frame[_HEADER.size :], data)


def to_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=vars).encode(
        errors="replace"
    )


def from_json(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise Garbled("sent a message that is not JSON") from None


def read(kind: type[_Body], body: bytes) -> _Body:
    """Fill in a dataclass from JSON. Keys that it lacks are left for later releases."""
    given, values = from_json(body), {}
    for field in fields(kind):  # type: ignore[arg-type]
        value = given.get(field.name, ...) if isinstance(given, dict) else ...
        wanted: Any = field.type
        if type(value) is int and isinstance(0.0, wanted) and abs(value) <= MOST_OFFSET:
            value = float(value)
        is_in_range = type(value) is not int or 0 <= value <= MOST_OFFSET
        if not (isinstance(value, wanted) and is_in_range):
            raise Garbled(f"sent a {kind.__name__.upper()} with a bad {field.name}")
        values[field.name] = value
    return kind(**values)


def beat_seconds(resume_seconds: float) -> float:
    return min(max(resume_seconds / 10, 0.05), 1.0)


def slack_seconds(resume_seconds: float) -> float:
    """A silence starts up to a beat before a cut, and ends with a new connection after it."""
    return min(resume_seconds, 3.0)
