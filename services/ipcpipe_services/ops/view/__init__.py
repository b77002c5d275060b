"""`ipcpipe view`: one live page, with a graph of the rings and a picture of the chosen one.

survey.py and graph.py describe every ring. tap.py reads the chosen ones, contents.py says what
they hold, and pictures.py reduces a block to something small. hub.py hands both to the pages, and
server.py, the only module that imports aiohttp, carries them. static/ is the page.
"""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass

from ...outcome import Failure, Outcome
from ...stopping import Stop


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    names: Sequence[str] = ()  # Besides localhost, by which a browser may ask for it.


def require_server_library() -> None:
    if importlib.util.find_spec("aiohttp") is None:
        raise Failure(
            "the live page needs aiohttp, which is not installed. Install ipcpipe's extra 'view': "
            "pip install '.[view]' in a clone."
        )


def serve(address: Address, stop: Stop, first_ring: str | None = None) -> Outcome:
    """Until it is stopped. The address that it prints opens on `first_ring`."""
    require_server_library()
    from .server import run

    return run(address, stop, first_ring)
