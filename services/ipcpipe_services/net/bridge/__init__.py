"""Carrying a ring to other hosts over ZeroMQ, as docs/bridge-protocol.md describes.

A server has a session for each subscriber, and each session a feed, which reads the ring. A
subscriber has a link, which outlives its connections. This file and `requests` need no pyzmq.
"""

from importlib.util import find_spec

from ...outcome import Failure

SCHEME = "ring://"


def is_a_far_ring(source: str) -> bool:
    return source.lower().startswith(SCHEME)


def require_zeromq() -> None:
    if find_spec("zmq") is None:
        raise Failure("a bridge needs pyzmq. Install it with: pip install 'ipcpipe[zmq]'")
