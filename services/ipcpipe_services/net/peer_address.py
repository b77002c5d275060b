"""`SCHEME://HOST:PORT?KEY=VALUE&...`: where a sender listens, and waiting for it to be there."""

import socket
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import parse_qsl, urlsplit

from ..outcome import BadUsage, Failure
from ..stopping import Stop

_RETRY_SECONDS = 0.1
_Connected = TypeVar("_Connected")


class Absent(Exception):
    """Nothing answers at an address, for the reason given. Something may yet."""


@dataclass(frozen=True)
class PeerAddress:
    name: str  # For messages, so without the settings.
    host: str
    port: int
    settings: dict[str, str]

    @classmethod
    def parse(cls, text: str, example: str, keys: Collection[str] = ()) -> "PeerAddress":
        try:
            url = urlsplit("//" + text.partition("://")[2])  # It takes no scheme with a _ in it.
            host, port, pairs = url.hostname, url.port, parse_qsl(url.query, True)
            if url.path.strip("/") or url.fragment or url.username is not None:
                raise ValueError
        except ValueError:
            host = port = None
        if not host or not port:
            raise BadUsage(f"{text!r} is not a host and a port. Write it like {example}.")
        settings = dict(pairs)
        if len(settings) < len(pairs) or settings.keys() - keys:
            known = f"only {', '.join(keys)}, once each" if keys else "nothing"
            raise BadUsage(f"{text!r} has a setting that it cannot take. After ? it takes {known}.")
        return cls(text.partition("?")[0], host, port, settings)

    def connect(
        self, attempt: Callable[[str, float], _Connected], seconds: float, stop: Stop
    ) -> _Connected:
        """Call `attempt` with each of the host's addresses and the seconds that it may take, again
        and again, until it does not raise Absent. Raises InterruptedError on a stop."""
        deadline = time.monotonic() + seconds
        addresses = self.resolve()
        while True:
            for address in addresses:
                try:
                    return attempt(address, max((deadline - time.monotonic()) / len(addresses), 1))
                except Absent as error:
                    reason = str(error)
            stop.sleep(_RETRY_SECONDS)
            if stop.requested:
                raise InterruptedError
            if time.monotonic() >= deadline:
                raise Failure(
                    f"cannot connect to {self.name}: {reason}. Check the address and start its "
                    f"sender, or give a --connect-timeout longer than {seconds:g} s."
                )

    def resolve(self) -> list[str]:
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, ValueError):
            raise Failure(
                f"cannot find the host of {self.name}. Give the name or the address of the "
                "sender's machine, such as 127.0.0.1 for this one."
            ) from None
        return list(dict.fromkeys(str(each[4][0]) for each in found))
