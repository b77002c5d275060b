"""The hosts of a pipeline that a server expects: which to wait for, and which have had the end."""

from collections.abc import Collection

from ...node import Node
from ...terminal import log
from .requests import ServeRequest

_QUIET_SECONDS = 3.0
_LAST_CALL_SECONDS = 1.0  # For a host that is already trying to connect.


class Roll:
    """It lives in the node's notes, where the ring's writer and our own next start read it."""

    def __init__(self, request: ServeRequest, node: Node) -> None:
        self._request, self._node = request, node
        self._seen, self._absent, self._told = (
            set(node.notes.get(key, ())) for key in ("seen", "absent", "told")
        )
        self._ended_at: float | None = None
        self._has_named_them = False

    def came(self, host: str | None) -> None:
        if host in self._request.hosts:
            self._change(self._seen | {host}, self._absent - {host}, self._told)

    def went(self, host: str | None, *, has_had_the_end: bool) -> None:
        if host in self._request.hosts:
            told = self._told | {host} if has_had_the_end else self._told
            self._change(self._seen, self._absent | {host}, told)

    def look(self, present: Collection[str | None], now: float) -> None:
        """`now` is the time since this start."""
        away = self._request.hosts.keys() - present
        if self._node.run_is_stopping():
            self._change(self._seen, self._absent | away, self._told)
        elif now > self._request.resume_seconds:  # They were our last start's, and are not back.
            self._change(self._seen, self._absent | (away & self._seen), self._told)
        if now > _QUIET_SECONDS and not self._has_named_them:
            self._has_named_them = True
            for host in sorted(away - self._absent):
                log.info("waiting for host %r to subscribe", host)

    def all_know_of_the_end(self, present: Collection[str | None], now: float) -> bool:
        """One that has lost its seat gets a last while to learn how much it has missed."""
        if self._ended_at is None:
            self._ended_at = now
        untold = self._request.hosts.keys() - self._told - set(present)
        if not untold or self._node.run_is_stopping():
            return not untold or now - self._ended_at > _LAST_CALL_SECONDS
        if untold - self._seen or now - self._ended_at < self._request.resume_seconds:
            return False
        for host in sorted(untold):
            log.warning("host %r was away when the stream ended, and has not been told", host)
        return True

    def _change(self, seen: set[str], absent: set[str], told: set[str]) -> None:
        if (seen, absent, told) != (self._seen, self._absent, self._told):
            self._seen, self._absent, self._told = seen, absent, told
            self._node.save_notes(seen=sorted(seen), absent=sorted(absent), told=sorted(told))
