"""A record log on made-up events: what a watcher says is done, against what really is."""

import random

import pytest

from ipcpipe._protocol.layout import RECORDS
from ipcpipe._protocol.records import RecordLog, RecordWatcher, private_log


class Stream:
    """Completes records in order, when told to."""

    def __init__(self, events):
        self.ids, self.queued, self.finished = range(events), [], 0

    def record(self, event, _):
        self.queued.append(event)

    def query(self, event):
        return event in self.queued[self.finished :]


@pytest.mark.parametrize(("events", "slots"), [(1, 1), (4, 4), (4, 9), (32, 256), (64, 64)])
def test_a_watcher_is_never_ahead_and_always_catches_up(events, slots):
    rng, stream, words, stops = random.Random(slots), Stream(events), private_log(events), [0]
    log, watcher = RecordLog(words, stream, stream.record, slots), RecordWatcher(words, stream)
    for _ in range(600):
        for _ in range(rng.randrange(slots + 1)):
            if stops[-1] - stops[stream.finished] < slots:
                stops.append(stops[-1] + 1)
                log.record(stops[-1], 0)
        stream.finished = min(len(stream.queued), stream.finished + rng.randrange(slots + 1))
        if rng.random() < 0.5:
            seen, true = watcher.blocks_done(), stops[stream.finished]
            assert seen == true if events == slots else seen <= true
    stream.finished = len(stream.queued)
    assert watcher.blocks_done() == stops[-1] > 100


def test_a_death_half_way_through_logging_hides_no_complete_block():
    stream, words = Stream(8), private_log(8)
    log = RecordLog(words, stream, stream.record, 8)
    for stop in range(1, 10):
        stream.finished = len(stream.queued)
        log.record(stop, 0)
    words[RECORDS] -= 1  # The last store never happened.
    assert RecordWatcher(words, stream).blocks_done() == 8
