"""`rtl_tcp://HOST:PORT`: an RTL-SDR dongle that rtl_tcp, or a program like it, serves."""

import errno
import math
import os
import select
import socket
import struct
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from ..net.peer_address import Absent, PeerAddress
from ..options import Options, SampleOptions
from ..outcome import BadUsage, Failure
from ..samples import LIVE, SampleFormat, StreamInfo
from ..stopping import POLL_SECONDS, Stop
from ..terminal import log
from .connection import Connection
from .pieces import Labels, Piece

_MAGIC, _GREETING_BYTES = b"RTL0", 12
_COMMAND = struct.Struct(">BI")
_SET_FREQUENCY, _SET_SAMPLE_RATE, _SET_MANUAL_GAIN, _SET_GAIN = 1, 2, 3, 4
_CU8 = SampleFormat.parse("cu8")
_READ_BYTES = 1 << 18
_SILENCE_SECONDS = 10.0  # A dongle never pauses.


@dataclass(frozen=True)
class _Tuning:
    frequency: float | None = None
    gain: str | None = None


class RtlTcp(Connection):
    def __init__(self, text: str, options: Options, stop: Stop) -> None:
        address = PeerAddress.parse(text, "rtl_tcp://127.0.0.1:1234")
        super().__init__(address.name, options)
        stated, tuning = options.take(SampleOptions), options.take(_Tuning)
        if stated.datatype not in (None, _CU8) or stated.channels not in (None, 1):
            raise BadUsage("rtl_tcp sends one channel of cu8. Leave out --format and --channels.")
        commands = _commands(stated.sample_rate, tuning)
        options.refuse_the_rest(self.name)
        self.info = StreamInfo(_CU8, 1, stated.sample_rate, {LIVE: True})
        self._row, self._half_row = 0, b""
        with ExitStack() as undo:
            attempt = partial(_connect, address.port, stop)
            self._socket = address.connect(attempt, self.timeouts.connect_timeout, stop)
            undo.enter_context(self._socket)
            self._await_greeting(stop)
            try:
                self._socket.sendall(commands)
            except OSError as error:
                raise self._lost(error.strerror) from None
            self.start_receiving(sender_waits=False)
            undo.pop_all()

    def receive(self, silent_seconds: float) -> list[Piece]:
        if not (data := self._read(_READ_BYTES)):
            if silent_seconds >= (limit := self.timeouts.idle_timeout or _SILENCE_SECONDS):
                raise self._lost(f"Nothing came for {limit:g} s")
            return []
        data = self._half_row + data
        rows = len(data) // 2
        piece = Piece(memoryview(data)[: 2 * rows], self._row, Labels())
        self._row, self._half_row = self._row + rows, data[2 * rows :]
        return [piece] if rows else []

    def disconnect(self) -> None:
        self._socket.close()

    def _await_greeting(self, stop: Stop) -> None:
        greeting, seconds = b"", max(self.timeouts.connect_timeout, 1)
        deadline = time.monotonic() + seconds
        while len(greeting) < _GREETING_BYTES:
            if stop.requested:
                raise InterruptedError
            if time.monotonic() > deadline:
                raise Failure(
                    f"{self.name} sent no rtl_tcp greeting in {seconds:g} s. Check the port, and "
                    "end any other client: the server takes one at a time."
                )
            greeting += self._read(_GREETING_BYTES - len(greeting))
            if not _MAGIC.startswith(greeting[: len(_MAGIC)]):
                raise Failure(
                    f"{self.name} is not an rtl_tcp server: it began with {greeting!r}, not "
                    f"{_MAGIC!r}. Check the port."
                )

    def _read(self, most: int) -> bytes:
        """Empty if nothing has come."""
        try:
            data = self._socket.recv(most)
        except OSError as error:
            if error.errno is None:  # Python's own time-out.
                return b""
            raise self._lost(error.strerror) from None
        if not data:
            raise self._lost("The server closed the connection")
        return data

    def _lost(self, reason: str | None) -> Failure:
        return Failure(
            f"lost {self.name} after {self._row:,} rows. {reason}. Check the server, its dongle "
            "and the network."
        )


def _connect(port: int, stop: Stop, address: str, seconds: float) -> socket.socket:
    deadline = time.monotonic() + seconds
    with ExitStack() as undo:
        try:
            tcp = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        except OSError as error:
            if error.errno == errno.EAFNOSUPPORT:
                raise Absent(error.strerror) from None
            raise
        undo.enter_context(tcp)
        tcp.setblocking(False)
        status = tcp.connect_ex((address, port))
        poller = select.poll()
        poller.register(tcp, select.POLLOUT)
        while status == errno.EINPROGRESS:
            if poller.poll(1000 * POLL_SECONDS):
                status = tcp.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            elif stop.requested or time.monotonic() > deadline:
                status = errno.ETIMEDOUT
        if status:
            raise Absent(os.strerror(status).lower())
        tcp.settimeout(POLL_SECONDS)
        undo.pop_all()
    return tcp


def _commands(rate: float | None, tuning: _Tuning) -> bytes:
    """What the user left out stays as the server has it, and so unknown to us."""
    commands = []
    if rate is not None:
        commands.append((_SET_SAMPLE_RATE, _whole_hertz("--sample-rate", rate)))
        if not (225_000 < rate <= 300_000 or 900_000 < rate <= 3_200_000):
            log.warning(
                "an RTL-SDR dongle takes rates of 225,001 to 300,000 and 900,001 to 3,200,000 Hz. "
                "At %d Hz it keeps its old rate, and the server does not tell us",
                rate,
            )
    if tuning.frequency is not None:
        commands.append((_SET_FREQUENCY, _whole_hertz("--frequency", tuning.frequency)))
    if tuning.gain == "auto":
        commands.append((_SET_MANUAL_GAIN, 0))
    elif tuning.gain is not None:
        commands += [(_SET_MANUAL_GAIN, 1), (_SET_GAIN, _tenths_of_db(tuning.gain) % 2**32)]
    return b"".join(_COMMAND.pack(*command) for command in commands)


def _whole_hertz(option: str, hertz: float) -> int:
    if hertz != int(hertz) or not 1 <= hertz < 2**32:
        raise BadUsage(
            f"rtl_tcp cannot take {option} {hertz:.12g}. Give whole hertz below 2^32, such as "
            "2.4e6 or 433.92e6."
        )
    return int(hertz)


def _tenths_of_db(text: str) -> int:
    try:
        gain = float(text)
    except ValueError:
        gain = math.nan
    if not abs(gain) <= 100:
        raise BadUsage(f"--gain {text!r} is not decibels up to 100. Write it like 49.6, or auto.")
    return round(10 * gain)
