"""`zmq://HOST:PORT`: the stream of a GNU Radio flowgraph, over ZeroMQ."""

from importlib.util import find_spec

from ...options import Options
from ...outcome import Failure
from ...source import Source
from ...stopping import Stop


def open_sink(text: str, options: Options, stop: Stop) -> Source:
    if find_spec("zmq") is None:
        raise Failure("zmq:// needs pyzmq. Install it with: pip install 'ipcpipe[zmq]'")
    from .source import ZmqSource

    return ZmqSource(text, options, stop)
