"""Which requests are answered. Any web site can make a browser send one to a local port."""

import ipaddress
import re
from collections.abc import Iterable

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::\d{1,5})?")


class Guard:
    def __init__(self, listening_on: str, names: Iterable[str]) -> None:
        self._names = {name.lower() for name in ("localhost", listening_on, *names)}
        own = _as_address(listening_on)
        self.is_local = listening_on == "localhost" or (own is not None and own.is_loopback)

    def objection(self, host: str, origin: str | None) -> str | None:
        """Why a request with these headers is refused, or None."""
        match = _HOST.fullmatch(host.lower())
        if match is None or not self._is_ours(match[1] or match[2]):
            return (
                "This server does not go by that name. Use its address, or start ipcpipe view "
                "with --allow-host NAME."
            )
        own_origins = (f"http://{host.lower()}", f"https://{host.lower()}")
        if origin is not None and origin.lower() not in own_origins:
            return "Only this server's own page may use it. A proxy must pass the Host header on."
        return None

    def _is_ours(self, name: str) -> bool:
        # Another site can point a name of its own at this host, but it cannot own an address.
        address = _as_address(name)
        is_fitting = address is not None and (address.is_loopback or not self.is_local)
        return is_fitting or name in self._names


def _as_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
