"""The writer's half of the handshake: when a slot is free, how a block is announced, the end."""

import os
from contextlib import ExitStack

from ._backends.interface import Device, Exporter
from ._protocol import layout
from ._protocol.bells import Listener
from ._protocol.counters import store_counters
from ._protocol.layout import CLAIMED, DROPPED_ROWS, HEAD, HELD_BY, MISSING_ROWS, ROWS, Descriptor
from ._protocol.locks import LockFile
from ._protocol.ordering import fence, keep_order
from ._protocol.ownership import remove_ring
from ._protocol.roster import Occupant, Roster
from ._protocol.segment import Segment

# What keeps a slot: a reader or else the writer's own work, and whether that is on the GPU,
# where it cannot ring a bell.
Obstacle = tuple[Occupant | None, bool]
_OWN_WORK: Obstacle = (None, True)

# Keeps the garbage collector from finalising the parts before a dropped Writer has closed them.
_open: set["Outlet"] = set()
# Closed rings whose GPU memory a reader still has imported. Freeing that is undefined.
_retired: dict[LockFile, Exporter] = {}
# Closed rings whose copies never finished, so that their memory can never be unpinned.
_stuck: list[Exporter] = []


class Outlet:
    """Nothing here waits. The Writer polls it."""

    def __init__(self, segment: Segment, exporter: Exporter, device: Device) -> None:
        self.description = segment.description
        self.exporter = exporter
        self.device = device
        self.head = 0
        self._segment = segment
        self._words = segment.words
        self._slots = self.description.slots
        self.roster = Roster(segment, exporter.import_events)
        self.listener = Listener(segment.semaphore_name(None))
        segment.store_handles(None, exporter.handles)
        fence()
        self._words[layout.STATE] = layout.READY
        _open.add(self)

    def obstacle(self) -> Obstacle | None:
        """What keeps the next block's slot from being filled, if anything."""
        seq, slots, words = self.head, self._slots, self._words
        slot, overwritten = seq % slots, seq - slots
        if overwritten >= 0:
            for reader in self.roster.lossless:
                if words[reader.cursor_word] <= overwritten:
                    words[HELD_BY] = reader.cursor_word
                    return reader, reader.info.is_resident
                keep_order()
                if reader.releases is None:
                    continue
                unrecorded = words[reader.unrecorded_word] == slot + 1
                keep_order()
                if unrecorded or not reader.releases.is_done(slot):
                    words[HELD_BY] = reader.cursor_word
                    return reader, True
            words[HELD_BY] = 0
        if not self.exporter.is_idle(slot):
            return _OWN_WORK
        if self.roster.has_lossy:
            # With every slot queued for upload, no block would ever stay whole for a copy.
            recent = seq - max(1, slots // 2)
            if recent >= 0 and not self.exporter.is_idle(recent % slots):
                return _OWN_WORK
        return None

    def unfinished_work(self) -> Obstacle | None:
        idle = all(map(self.exporter.is_idle, range(self._slots)))
        return None if idle else _OWN_WORK

    def claim(self) -> int:
        """Warn lossy readers off the next block's slot, and return that."""
        self._words[CLAIMED] = self.head + 1
        if self.roster.has_lossy:
            fence()  # LOSSY: this store is seen before any of the new data.
        return self.head % self._slots

    def announce(self, descriptor: Descriptor, metadata: bytes, nbytes: int) -> None:
        """Show readers a submitted block. Before the record, they would see last lap's."""
        slot, words, roster = self.head % self._slots, self._words, self.roster
        self._segment.describe_block(slot, descriptor, metadata)
        words[ROWS] += descriptor[1]
        if descriptor[2]:
            words[MISSING_ROWS] += descriptor[2]
        keep_order()
        words[HEAD] = self.head = self.head + 1
        if roster.has_resident:  # It reads the host's slot, so the upload was put off until now.
            self.exporter.flush()
        fence()  # JOIN: either we see a joiner's ticket, or it sees this head.
        if roster.has_changed():
            roster.refresh()
        if roster.has_cpu_reader:
            self.exporter.download(slot, nbytes)
        for reader in roster.sleepers:
            reader.bell.ring()

    def count_drop(self, rows: int) -> None:
        self._words[DROPPED_ROWS] += rows

    def show_counters(self, counters: dict[str, int]) -> None:
        store_counters(self._segment, counters)

    def end(self, state: int) -> None:
        """Tell the readers how the stream ended, and free the name for a successor."""
        keep_order()
        self._words[layout.STATE] = state
        fence()  # IMPORT: either a joiner sees this state, or we see its lock.
        self.roster.refresh()
        for reader in self.roster.everyone:
            reader.bell.ring()
        remove_ring(self.description.name, self._segment.file)

    def close(self) -> None:
        file = self._segment.file
        _open.discard(self)
        with ExitStack() as steps:
            steps.callback(free_retired_memory)
            steps.callback(self._segment.unmap)
            steps.callback(self.listener.close)
            steps.callback(self.roster.close)
            file.unlock(layout.LIVE_LOCK)
            file.unlock(layout.OWNER_LOCK)
            if self.unfinished_work() is None:
                self.exporter.close()
            else:
                _stuck.append(self.exporter)
            _retired[file] = self.exporter
            del self.exporter


def free_retired_memory() -> None:
    for file in list(_retired):
        # Out of the dict first, so that only one thread at a time uses the descriptor.
        exporter = _retired.pop(file, None)
        if exporter is None:
            continue
        if file.held_by_another(layout.IMPORTER_LOCK):
            _retired[file] = exporter
        else:
            file.close()


os.register_at_fork(after_in_child=_retired.clear)
