"""What a file source sends, as a reader sees it."""

from contextlib import closing
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

import ipcpipe
from ipcpipe_services.options import Options
from ipcpipe_services.sources import open_source
from ipcpipe_services.sources.paced_writer import PacedWriter
from ipcpipe_services.stopping import Stop


@dataclass
class Replayed:
    metadata: dict
    blocks: list
    totals: ipcpipe.Totals

    @property
    def samples(self):
        return np.concatenate([block.array for block in self.blocks])


def replay(name, path, rows=16, slots=256, **options):
    """One thread does both ends, so the file must fit in the ring."""
    with closing(open_source(str(path), Options(**options))) as source:
        info = source.info
        ring = dict(slots=slots, metadata=info.metadata, device="cpu")
        with (
            ipcpipe.create(name, (rows, *info.row_shape), info.dtype, **ring) as writer,
            ipcpipe.attach(name) as reader,
        ):
            source.run(PacedWriter(writer, Stop(), slots, None))
            writer.close()
            blocks = [_copy_of(block) for block in reader]
            return Replayed(reader.metadata, blocks, reader.totals)


def _copy_of(block):
    kept = ("offset", "rows", "missing_rows", "dropped_rows", "time_ns", "time_known", "metadata")
    return SimpleNamespace(array=block.array.copy(), **{key: getattr(block, key) for key in kept})
