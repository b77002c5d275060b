"""A ZMQ PUSH Sink or PUB Sink, as a source."""

import re
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from ...net.peer_address import PeerAddress
from ...options import Options, SampleOptions, stated_frames
from ...outcome import BadUsage, Failure
from ...samples import LIVE, StreamInfo
from ...source import IncompleteInput
from ...stopping import Stop
from ...terminal import log
from ..connection import Connection
from ..pieces import Piece
from .messages import Decoder
from .sink_socket import MAX_MESSAGE_BYTES, Closed, Garbled, NotASink, SinkSocket

# Each setting's values, and how to say them.
_SETTINGS = {
    "tags": ("yes|no", "yes or no"),
    "key": (".+", "the PUB sink's key"),
    "item-bytes": ("[1-9][0-9]{0,8}", "the sink's item size times its vector length"),
    "on-close": ("fail|end|wait", "fail, end or wait"),
}


class ZmqSource(Connection):
    def __init__(self, text: str, options: Options, stop: Stop) -> None:
        self._address = address = PeerAddress.parse(text, "zmq://127.0.0.1:5555", _SETTINGS)
        super().__init__(address.name, options)
        settings = _checked(address.settings)
        info = stated_frames(options) or _stated_samples(self.name, options)
        options.refuse_the_rest(self.name)
        has_tags = settings["tags"] == "yes" if "tags" in settings else None
        self._decoder = Decoder(
            self.name, info, has_tags, int(settings.get("item-bytes", 0)) or None
        )
        self._items_split_rows = self._decoder.item_bytes % info.row_bytes != 0
        self._on_close = settings.get("on-close", "fail")
        self._wanted_key = settings.get("key", "").encode(errors="surrogateescape")
        self._first_key: bytes | None = None
        self._closing = Stop()
        self._early: list[Piece] = []
        self._early_ending: Exception | None = None
        try:
            self._socket: SinkSocket | None = self._connect(self.timeouts.connect_timeout, stop)
        except NotASink:
            raise Failure(
                f"{self.name} does not answer as a ZeroMQ PUSH or PUB socket. Check the port, and "
                "use a ZMQ PUSH Sink or PUB Sink in the flowgraph."
            ) from None
        with ExitStack() as undo:
            undo.callback(self.disconnect)
            is_pub = self._socket.is_pub
            if self._wanted_key and not is_pub:
                raise BadUsage(f"{self.name} is a PUSH sink, which has no key. Leave out key=.")
            self.info = self._describe(info, stop)
            self.start_receiving(sender_waits=not is_pub)
            undo.pop_all()

    def receive(self, silent_seconds: float) -> list[Piece]:
        if self._early:
            pieces, self._early = self._early, []
            return pieces
        if self._early_ending is not None:
            raise self._early_ending
        pieces = self._receive()
        if self._decoder.state.rate and not self.info.sample_rate:
            self._decoder.state.warn_once("sent rx_rate too late for the ring. Give --sample-rate")
        timeout = self.timeouts.idle_timeout
        if not pieces and timeout is not None and silent_seconds >= timeout:
            if self._socket is None:
                raise Failure(f"{self.name} did not come back within --idle-timeout {timeout:g}.")
            if self._decoder.next_row:
                raise self._clean_end()
        return pieces

    def counters(self) -> dict[str, int]:
        decoder = self._decoder
        return {"sender_dropped_rows": decoder.lost_rows, "sender_restarts": decoder.restarts}

    def close(self) -> None:
        self._closing.request()
        super().close()

    def disconnect(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _connect(self, seconds: float, stop: Stop) -> SinkSocket:
        attempt = partial(SinkSocket.connect, self._address.port, self._wanted_key, stop)
        return self._address.connect(attempt, seconds, stop)

    def _describe(self, info: StreamInfo, stop: Stop) -> StreamInfo:
        """A ring's metadata cannot change, so the first message's tags are worth a wait."""
        deadline = time.monotonic() + self.timeouts.connect_timeout
        while not (info.sample_rate or self._early or self._early_ending):
            if stop.requested:
                raise InterruptedError
            if time.monotonic() >= deadline:
                log.info("%s has sent nothing yet, so its sample rate is unknown", self.name)
                break
            try:
                self._early = self._receive()
            except (EOFError, IncompleteInput) as ending:
                self._early_ending = ending
        tuning = {"frequency": self._early[0].labels.frequency} if self._early else {}
        return replace(info, sample_rate=self._decoder.state.rate, extras=tuning | {LIVE: True})

    def _receive(self) -> list[Piece]:
        if self._socket is None:
            self._try_to_reconnect()
            return []
        try:
            frames = self._socket.receive()
        except Closed:
            self._follow_close()
            return []
        except Garbled:
            raise Failure(
                f"{self.name} broke ZeroMQ's protocol, or sent a message of over "
                f"{MAX_MESSAGE_BYTES >> 20} MiB. Check the sender."
            ) from None
        if frames is None or not self._is_ours(frames, self._socket.is_pub):
            return []
        pieces = self._decoder.decode(frames[-1])
        if self._items_split_rows and self._socket.is_pub and self._decoder.has_tags is False:
            raise Failure(
                f"nothing shows where a row starts in {self.name}, since a PUB sink may be joined "
                'at any item. Turn on its "Pass Tags".'
            )
        return pieces

    def _is_ours(self, frames: list[memoryview], is_pub: bool) -> bool:
        if len(frames) > 1 + is_pub:
            raise Failure(
                f"{self.name} sent a message in {len(frames)} parts, as GNU Radio's sinks never "
                "do. Check the port."
            )
        key = bytes(frames[0]) if len(frames) == 2 else b""
        if self._wanted_key:
            return key == self._wanted_key  # ZeroMQ lets through any key that starts with it.
        if self._first_key not in (None, key):
            raise Failure(
                f"{self.name} carries streams with the keys {repr(self._first_key)[1:40]} and "
                f"{repr(key)[1:40]}. Choose one by adding ?key=KEY to the address."
            )
        self._first_key = key
        return True

    def _follow_close(self) -> None:
        if self._on_close == "end":
            raise self._clean_end()
        if self._on_close == "fail":
            raise Failure(
                f"lost {self.name} after {self._decoder.next_row:,} rows: the connection closed. "
                "If the flowgraph ends so, add ?on-close=end to the address. To wait for it to "
                "come back, add ?on-close=wait."
            )
        log.warning("lost %s, and waiting for it to come back", self.name)
        self.disconnect()
        self._decoder.reconnected()

    def _try_to_reconnect(self) -> None:
        try:
            self._socket = self._connect(0, self._closing)
        except (Failure, NotASink, InterruptedError):
            self._closing.sleep(0.1)

    def _clean_end(self) -> Exception:
        if ragged := self._decoder.ragged_bytes:
            return IncompleteInput(
                f"{self.name} ended {ragged} bytes into a row, and those were not sent. Check "
                "--format and --channels."
            )
        return EOFError()


def _checked(settings: dict[str, str]) -> dict[str, str]:
    for key, value in settings.items():
        pattern, wanted = _SETTINGS[key]
        if not re.fullmatch(pattern, value):
            raise BadUsage(f"{key}={value} is not understood. Give {wanted}.")
    return settings


def _stated_samples(name: str, options: Options) -> StreamInfo:
    stated = options.take(SampleOptions)
    if stated.datatype is None:
        raise BadUsage(
            f"nothing says what the samples from {name} are. Give --format: cf32_le for a sink "
            "of type complex, rf32_le for float, ri16_le for short or ru8 for byte."
        )
    return StreamInfo(stated.datatype, stated.channels or 1, stated.sample_rate)
