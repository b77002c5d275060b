"""`produce --source ring://HOST:PORT`: a ring here that is the twin of one on another host."""

from contextlib import closing

import ipcpipe

from ...net.bridge.keys import subscriber_keys
from ...net.bridge.link import Link
from ...net.bridge.requests import SubscribeOptions
from ...net.bridge.wire import Garbled
from ...net.peer_address import PeerAddress
from ...node import Node
from ...options import Options
from ...outcome import BadUsage, Failure, Final, Outcome
from ...stopping import Stop
from ..ring_life import ProducerOptions
from .twin import Twin


def check_subscription(
    spec: str, given: Options, options: ProducerOptions
) -> tuple[PeerAddress, SubscribeOptions]:
    address = PeerAddress.parse(spec, "ring://10.0.0.1:7460")
    subscription = given.take(SubscribeOptions)
    given.refuse_the_rest(address.name)
    if options.block_bytes:
        raise BadUsage(f"{address.name} sets the size of its blocks. Leave out --block-bytes.")
    if subscription.keys:
        subscriber_keys(subscription.keys)
    return address, subscription


def subscribe(
    ring: str, spec: str, given: Options, options: ProducerOptions, node: Node, stop: Stop
) -> Outcome:
    address, subscription = check_subscription(spec, given, options)
    try:
        earlier = ipcpipe.status(ring)
    except ValueError as error:
        raise BadUsage(str(error)) from None
    if earlier.state == "live":  # Known now, or we would take its seat at the server first.
        raise Failure(f"ring {ring!r} already has a live writer (pid {earlier.pid}). Stop that.")
    with closing(Link(address, ring, subscription)) as link:
        twin = Twin(earlier, link, subscription, options, node, stop)
        try:
            twin.run()
        except Garbled as error:
            return Outcome(twin.summary(), Final(f"the server at {address.name} {error}."))
        except Exception as error:
            return Outcome(twin.summary(), error)
        return Outcome(twin.summary())
