"""A seeded fuzz of a parser, under a cap on memory and time.

outcomes = fuzz(file_reader(tmp_path / "x.wav"), [clean], words=[b"data"])
assert outcomes["read"] and outcomes["refused"]
"""

import random
import re
import resource
import signal
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from ipcpipe_services.options import Options
from ipcpipe_services.outcome import Failure
from ipcpipe_services.source import IncompleteInput, Output
from ipcpipe_services.sources import open_source
from ipcpipe_services.stopping import Stop

_EXTREMES = [
    *(bytes(width) for width in (1, 2, 4, 8)),
    *(b"\xff" * width for width in (1, 2, 4, 8)),
    *(value.to_bytes(4, order) for value in (1, 2**31 - 1, 2**31) for order in ("little", "big")),
    *(b"-1", b"0", b"9" * 25, b"e99", b"nan", b"\n", b"\x1b["),
]


def mutants(originals, count, *, seed=0, words=(), within=None):
    """Copies of the originals with one to three edits, which start in the first `within` bytes.
    `words` are bytes that mean something to the parser."""
    rng = random.Random(seed)
    for _ in range(count):
        data = bytearray(rng.choice(originals))
        for _ in range(rng.randint(1, 3)):
            at = rng.randint(0, min(len(data), within or len(data)))
            new = rng.choice(rng.choice([_EXTREMES, words or _EXTREMES, [rng.randbytes(1)]]))
            match rng.randrange(10):
                case 0:
                    del data[rng.randint(at, len(data)) :]
                case 1:
                    del data[at : at + rng.randint(1, 8)]
                case 2:
                    data[at:at] = rng.choice([new, data[at : at + rng.randint(1, 64)]])
                case 3 | 4 | 5:
                    at -= at % 4  # Where binary fields start.
                    data[at : at + len(new)] = new
                case _:
                    data[at : at + len(new)] = new
        yield bytes(data)


@contextmanager
def capped(*, megabytes=256, seconds=10):
    """Inside, a larger allocation is a MemoryError, and more CPU time than this fails the test.
    Waiting for a busy machine does not count."""

    def hung(*_):
        raise Hung(f"still running after {seconds} s of CPU time")

    in_use = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + (megabytes << 20), limits[1]))
    handler = signal.signal(signal.SIGPROF, hung)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_DATA, limits)


class Hung(BaseException):
    """Not an Exception, so that no parser can take it for bad input."""


def fuzz(parse, originals, count=300, *, refusals=(Failure, IncompleteInput), **how):
    """Call `parse` on each original, which it must accept, and then on `mutants`, which it may
    refuse in one line. Returns how many mutants were "read" and "refused"."""
    for original in originals:
        parse(original)  # Before the cap, since this may import what the parser needs.
    outcomes = Counter()
    for data in mutants(originals, count, **how):
        try:
            with capped():
                parse(data)
            outcomes["read"] += 1
        except refusals as refusal:
            if "\n" in str(refusal):
                raise
            outcomes["refused"] += 1
        except BaseException as error:
            error.add_note(f"The input, of {len(data)} bytes, starts {data[:2000]!r}")
            raise
    return outcomes


def file_reader(path, **options):
    """A `parse` that saves its bytes at `path`, and reads that as a source, with no ring."""

    def parse(data):
        path.write_bytes(data)
        with closing(open_source(str(path), Options(**options))) as source:
            source.run(Discard(source.info))

    return parse


class Discard(Output):
    """Checks what a ring would of each block, and keeps nothing."""

    has_enough = False

    def __init__(self, info, block_bytes=4096):
        super().__init__(max(1, block_bytes // info.row_bytes), Stop())
        self._block = np.empty((self.rows, *info.row_shape), info.dtype)

    def claim(self):
        return self._block

    claim_now = claim

    def publish(self, rows, *, missing_rows=0, time_ns=None, metadata=None, loss_mask=None):
        assert 0 < rows <= self.rows
        assert 0 <= missing_rows <= rows
        assert time_ns is None or abs(time_ns) < 2**63

    def skip(self, rows):
        assert 0 <= rows < 2**63
