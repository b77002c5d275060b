"""The `null` stage, which takes every block and does nothing."""

import ipcpipe

from ..engine.plan import BuiltIn


class Null(BuiltIn):
    stateless = True

    def process(self, block: ipcpipe.ReadBlock, out: ipcpipe.WriteBlock | None) -> None:
        pass
