"""`ipcpipe serve`: giving each subscriber a session, and giving up on those that fall silent."""

import resource
import time
from collections import Counter, deque
from contextlib import closing, suppress
from dataclasses import dataclass, field

import zmq

import ipcpipe

from ...node import Node
from ...outcome import Failure, Outcome, Summary, describe
from ...stopping import POLL_SECONDS, Stop
from ...terminal import log, printable
from . import wire
from .feed import Feed, Stream
from .heap import keep_freed_messages
from .listener import Listener, Peer
from .outlet import Outlet
from .requests import MOST_SUBSCRIBERS, ServeRequest, is_a_group_name, seat_of_host
from .roll import Roll
from .session import Session
from .wire import End, Garbled, Hello, Kind, Message

_LONGEST_STEP_SECONDS = 0.5
_COUNTS = ("blocks", "rows", "bytes", "subscribers", "resumes", "given_up", "unacknowledged_rows")


@dataclass
class _Subscriber:
    label: str
    hello: Hello
    peer: Peer
    session: Session
    session_id: str
    heard_at: float
    beat_at: float = 0.0
    replaced_tokens: deque[str] = field(default_factory=lambda: deque(maxlen=16))
    is_leaving: bool = False

    def may_go_on_as(self, hello: Hello) -> bool:
        """The end that one run has asked for must not reach the next as the stream's."""
        is_alike = (hello.lossy, hello.group) == (self.hello.lossy, self.hello.group)
        return is_alike and not (self.is_leaving and hello.token != self.hello.token)


def _reason_for(error: Exception) -> str:
    return str(error) if isinstance(error, Garbled) else f"cannot be served: {describe(error)}"


def serve(request: ServeRequest, node: Node, stop: Stop) -> Outcome:
    ipcpipe.status(request.ring)  # A ring that is not ours to read is refused now.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with closing(Listener(request)) as listener:
        keep_freed_messages()
        node.show_running()
        if not node.is_in_a_pipeline:
            log.info("serving ring %r on %s", request.ring, listener.endpoint)
        return _Server(request, node, listener).run(stop)


class _Server:
    def __init__(self, request: ServeRequest, node: Node, listener: Listener) -> None:
        self._request, self._node, self._listener = request, node, listener
        self._stream, self._roll = Stream(), Roll(request, node)
        self._by_name: dict[str, _Subscriber] = {}
        self._by_route: dict[bytes, _Subscriber] = {}
        # A session that fails may cut its connection, so its subscriber is told why on the next.
        self._failed: deque[tuple[Hello, str]] = deque(maxlen=8 * MOST_SUBSCRIBERS)
        self._stay_until = 0.0  # For that connection.
        self._counts = Counter(dict.fromkeys(_COUNTS, 0))
        self._earlier = node.progress.blocks, node.progress.rows, node.progress.bytes
        # Seconds in which we could listen. While this process is stopped, nobody else is silent.
        self._now = 0.0

    def run(self, stop: Stop) -> Outcome:
        started = last = time.monotonic()
        is_over, due = False, 0.0
        try:
            while not (is_over or stop.requested):
                for peer, message in self._listener.exchange(POLL_SECONDS):
                    try:
                        self._hear(peer, message)
                    except (Garbled, OSError, zmq.ZMQError) as error:
                        # One subscriber's trouble is not to end the others' streams.
                        self._listener.refuse(peer, _reason_for(error))
                step, last = time.monotonic() - last, time.monotonic()
                self._now += min(step, _LONGEST_STEP_SECONDS)
                if self._now >= due:
                    due = self._now + POLL_SECONDS
                    self._look_after_the_sessions()
                    is_over = self._is_over() and self._now >= self._stay_until
        finally:
            for subscriber in list(self._by_name.values()):
                self._close(subscriber, keep_the_place=not is_over)
        summary = self._node.of_this_start(self._summary(time.monotonic() - started))
        if is_over:
            self._node.show_ended(summary)
        end = self._stream.end
        has_crashed = end is not None and not end.is_clean and end.generation is not None
        return Outcome(summary, Failure(end.reason) if end and has_crashed else None)

    def _hear(self, peer: Peer, message: Message) -> None:
        subscriber = self._by_route.get(peer.route)
        if message.kind is Kind.HELLO and subscriber is None:
            return self._greet(peer, wire.read(Hello, message.body), message.number)
        if message.kind not in (Kind.ACK, Kind.LEAVE, Kind.BYE):
            raise Garbled(f"sent {message.kind.name} out of turn")
        limit = wire.credit_in(message)
        if subscriber is None:
            return self._listener.send(peer, wire.header(Kind.GONE))
        session, subscriber.heard_at = subscriber.session, self._now
        session.acknowledge(message.number, limit)
        if message.kind is Kind.BYE:
            self._let_go(subscriber, "has left")
        elif message.kind is Kind.LEAVE and not subscriber.is_leaving:
            subscriber.is_leaving = True
            session.take_no_more()
        if self._now - subscriber.beat_at >= wire.beat_seconds(session.resume_seconds) / 2:
            subscriber.beat_at = self._now
            self._listener.send(peer, wire.header(Kind.BEAT))

    def _greet(self, peer: Peer, hello: Hello, number: int) -> None:
        self._check(hello)
        self._end_the_failed_sessions()
        for earlier, why in self._failed:
            if (earlier.name, earlier.token) == (hello.name, hello.token):
                return self._listener.refuse_quietly(peer, why)
        known, outlet = self._by_name.get(hello.name), self._listener.outlet_to(peer)
        if known is not None and hello.token in known.replaced_tokens:
            raise Garbled("has been replaced by another subscriber of its name. Run only one")
        if known is not None and not known.may_go_on_as(hello):
            self._let_go(known, "has started again")
            known = None
        if known is None:
            known = self._seat(peer, outlet, hello)
        elif hello.token != known.hello.token:
            log.info("%s has been restarted, and has its seat back", known.label)
            known.replaced_tokens.append(known.hello.token)
            known.session_id = known.session.begin(outlet)
        elif hello.attempt <= known.hello.attempt:  # Overtaken by a later connection's.
            return
        elif hello.session == known.session_id:
            log.info("%s has resumed", known.label)
            self._counts["resumes"] += 1
            known.session.resume(outlet, number)
        else:  # It never heard the welcome.
            known.session_id = known.session.begin(outlet)
        self._by_route.pop(known.peer.route, None)
        known.hello, known.peer, known.heard_at = hello, peer, self._now
        self._by_route[peer.route] = known

    def _check(self, hello: Hello) -> None:
        if hello.group is not None and (hello.lossy or not is_a_group_name(hello.group)):
            raise Garbled("asked for a group that it cannot have")
        if hello.resume_seconds is not None and not hello.resume_seconds > 0:
            raise Garbled("asked for a resume_seconds that is not above 0")
        if hello.ring not in (None, self._request.ring):
            raise Garbled(
                f"wants ring {hello.ring!r:.110}, and this port has {self._request.ring!r}. Give "
                "every host the same pipeline file"
            )

    def _seat(self, peer: Peer, outlet: Outlet, hello: Hello) -> _Subscriber:
        if len(self._by_name) >= MOST_SUBSCRIBERS:
            raise Garbled(
                f"is one too many: a server takes {MOST_SUBSCRIBERS} subscribers. Have one of "
                "those serve its own copy of the ring"
            )
        request = self._request
        who = seat_of_host(hello.host) if hello.host in request.hosts else hello.label
        label = f"{printable(who)[:70]} ({peer.address})"
        feed = Feed(request, hello, label, self._node, self._stream)
        seconds = min(request.resume_seconds, hello.resume_seconds or request.resume_seconds)
        session = Session(feed, outlet, seconds)
        subscriber = _Subscriber(label, hello, peer, session, session.begin(outlet), self._now)
        self._by_name[hello.name] = subscriber
        self._counts["subscribers"] += 1
        self._roll.came(hello.host)
        how = "lossy" if hello.lossy else f"in group {hello.group!r}" if hello.group else "lossless"
        log.info("%s has subscribed, %s", label, how)
        return subscriber

    def _end_the_failed_sessions(self) -> None:
        for subscriber in list(self._by_name.values()):
            session, is_in_a_group = subscriber.session, subscriber.hello.group is not None
            if session.fault is not None:
                self._failed.append((subscriber.hello, why := _reason_for(session.fault)))
                until = self._now + wire.slack_seconds(session.resume_seconds)
                self._stay_until = max(self._stay_until, until)
                self._listener.refuse(subscriber.peer, why)
                self._let_go(subscriber, "has lost its seat" if is_in_a_group else None)

    def _look_after_the_sessions(self) -> None:
        self._end_the_failed_sessions()
        for subscriber in list(self._by_name.values()):
            seconds = subscriber.session.resume_seconds
            if self._now - subscriber.heard_at > seconds + wire.slack_seconds(seconds):
                self._counts["given_up"] += 1
                self._let_go(subscriber, f"was silent for over {seconds:g} s, so its seat is free")
        self._roll.look(self._hosts_present(), self._now)
        progress, totals = self._node.progress, self._totals()
        progress.blocks, progress.rows, progress.bytes = map(int.__add__, self._earlier, totals)
        self._node.save()

    def _let_go(self, subscriber: _Subscriber, why: str | None) -> None:
        session = subscriber.session
        self._close(subscriber, keep_the_place=False)
        self._roll.went(subscriber.hello.host, has_had_the_end=session.has_had_the_end)
        if why is not None and not session.has_had_the_end:
            rows = session.unacknowledged_rows
            is_shared = rows and subscriber.hello.group is not None
            lost = f". Its group may lack the {rows:,} rows that it had been sent" * bool(is_shared)
            log.warning("%s %s%s", subscriber.label, why, lost)

    def _close(self, subscriber: _Subscriber, *, keep_the_place: bool) -> None:
        session, feed = subscriber.session, subscriber.session.feed
        session.close(keep_the_place=keep_the_place)
        del self._by_name[subscriber.hello.name], self._by_route[subscriber.peer.route]
        self._counts.update(blocks=feed.blocks, rows=feed.rows, bytes=feed.bytes)
        self._counts["unacknowledged_rows"] += session.unacknowledged_rows

    def _is_over(self) -> bool:
        all_are_done = all(each.session.has_had_the_end for each in self._by_name.values())
        if self._node.is_in_a_pipeline:
            has_ended = all_are_done and self._node.writer_has_left(self._request.ring)
            return has_ended and self._roll.all_know_of_the_end(self._hosts_present(), self._now)
        if not self._request.reconnect and self._stream.end is None:
            with suppress(ipcpipe.RingError, OSError):  # Strangers may have every descriptor.
                self._watch_the_ring()
        return all_are_done and self._stream.end is not None

    def _watch_the_ring(self) -> None:
        """With no seat we cannot tell how it ended, and a feed that has one will say."""
        stream = self._stream
        had_begun, ring = stream.has_begun, ipcpipe.status(self._request.ring)
        if ring.state == "live":
            stream.has_begun = True
        elif had_begun and not any(each.session.feed.is_seated for each in self._by_name.values()):
            if ring.state == "dead":
                end = End(False, True, "", None, f"the writer of ring {ring.name!r} has died")
            else:
                end = End.of_a_failure(
                    f"ring {ring.name!r} ended before this subscriber had a seat"
                )
            stream.end = stream.end or end

    def _hosts_present(self) -> list[str | None]:
        return [each.hello.host for each in self._by_name.values()]

    def _totals(self) -> list[int]:
        feeds = [each.session.feed for each in self._by_name.values()]
        keys = ("blocks", "rows", "bytes")
        return [self._counts[key] + sum(getattr(feed, key) for feed in feeds) for key in keys]

    def _summary(self, seconds: float) -> Summary:
        return {**self._counts, "refused": self._listener.refusals, "seconds": seconds}
