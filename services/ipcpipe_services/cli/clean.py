"""`ipcpipe clean`."""

from rich.text import Text

import ipcpipe

from ..outcome import Outcome
from ..stopping import Stop
from .options import AnyRing, Json
from .running import run_command


def clean(ring: AnyRing = None, json: Json = False) -> None:
    """Remove what dead writers left in /dev/shm. Live rings are never touched."""

    def run(_: Stop) -> Outcome:
        removed = ipcpipe.clean(ring)
        said = f"Removed {', '.join(removed)}" if removed else "Nothing to remove."
        return Outcome({"removed": removed}, view=Text(said))

    run_command(json, run)
