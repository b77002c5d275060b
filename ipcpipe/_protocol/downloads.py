"""How a CPU reader, which cannot query an event, learns that a block has come back from the GPU.

Each slot has a flag in shared memory. The writer lowers it before it announces the block, and
queues a copy that raises it behind the block's own download.
"""

from .._shm.fences import keep_order
from .layout import CLAIMED, HEAD
from .segment import Segment


def lower_download_flags(segment: Segment, slot: int, count: int) -> None:
    segment.store(segment.layout.download_flags + slot, bytes(count))


class DownloadWatcher:
    def __init__(self, segment: Segment, first: int) -> None:
        self._segment, self._slots = segment, segment.description.slots
        self._done = first

    def blocks_done(self) -> int:
        """Every block below the result is downloaded, or else has lost its slot to a later one."""
        segment, slots = self._segment, self._slots
        head = segment.words[HEAD]
        keep_order()  # FLAG: read any sooner, a flag could still be the last lap's.
        done = max(self._done, min(head, segment.words[CLAIMED] - slots))
        while done < head and segment.bytes[segment.layout.download_flags + done % slots]:
            done += 1
        keep_order()
        self._done = done
        return done
