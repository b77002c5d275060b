"""Damaged packets give no traceback, hang or large allocation, whatever their framing."""

import random
import struct

import pytest

from ipcpipe_services.net.framings import FRAMINGS
from ipcpipe_services.outcome import Failure
from ipcpipe_services.source import IncompleteInput
from tests.support.fuzz import Discard, capped, mutants
from tests.support.inputs import COUNTER, SPEAD, counted, frame, heap, replay
from tests.support.packets import FLUSH, context, data, framed, receive, write_pcap

ROUNDS = 50
COUNTED = [struct.pack("<Q", n) + bytes(16) for n in range(40)]
STREAMS = {
    "raw": ("raw", COUNTED),
    "counter": ("counter:header=8,offset=0,type=u16le", COUNTED),
    "gnuradio": ("gnuradio", [*COUNTED, b"", b"", b""]),
    "vita49": ("vita49", [context(), *(data(n, pad=0, trailer=b"TAIL") for n in range(40))]),
    "counted": ("vita49", [context(), *(data(n, clock=(1, 0), kind=0) for n in range(40))]),
    "frames": ("vita49", [framed(context(n * 10), data(n), data(n + 1)) for n in range(0, 20, 2)]),
}


INPUTS = {
    "spead": (SPEAD, [p for n in range(20) for i in (0, 1) for p in heap(n, i)]),
    "gathered": ("spead", [p for n in range(20) for p in heap(0, n, repeats=False)]),
    "vdif": ("vdif", [frame(n, thread) for n in range(90, 110) for thread in (0, 1)]),
    "counter": (COUNTER, [counted(n, i) for n in range(20) for i in (0, 1)]),
    "vita49": (
        "vita49:stream=7+8",
        [context(), *(data(n, stream=s) for n in range(20) for s in (7, 8))],
    ),
}


def test_every_framing_is_here():
    streams = [*STREAMS.values(), *INPUTS.values()]
    assert {framing.partition(":")[0] for framing, _ in streams} == set(FRAMINGS.table)


@pytest.mark.parametrize("kind", INPUTS)
def test_damaged_inputs(kind, tmp_path):
    (framing, clean), refusals = INPUTS[kind], []
    for seed in range(ROUNDS):
        rng, sent = random.Random(seed), list(clean)
        for at in rng.sample(range(len(sent)), rng.choice([1, 3, len(sent) // 2])):
            (sent[at],) = mutants([sent[at]], 1, seed=rng.random(), words=[b"VRLP"], within=64)
        layout = "samples" if seed % 2 and kind in ("vdif", "vita49") else "packets"
        try:
            with capped():
                replay(write_pcap(tmp_path / "x.pcap", sent), framing=framing, layout=layout)
        except (Failure, IncompleteInput) as refusal:
            refusals.append(str(refusal))
    assert len(refusals) < 0.8 * ROUNDS
    assert "\n" not in "".join(refusals)


def discard(info, _):
    return Discard(info, 1 << 18)


@pytest.mark.parametrize("kind", STREAMS)
def test_damaged_streams(kind):
    (framing, clean), refusals = STREAMS[kind], []
    options = {"framing": framing, "format": None if framing == "vita49" else "ci8"}
    for seed in range(ROUNDS):
        rng, sent = random.Random(seed), list(clean)
        for at in rng.sample(range(len(sent)), rng.choice([1, 3, len(sent) // 2])):
            (sent[at],) = mutants([sent[at]], 1, seed=rng.random(), words=[b"VRLP"], within=48)
        sent.insert(rng.randrange(len(sent)), FLUSH)
        how = {"batch": rng.choice([3, 256]), "is_capture": seed % 2, "output": discard}
        try:
            with capped():
                receive(sent, **how, **options)
        except (Failure, IncompleteInput) as refusal:
            refusals.append(str(refusal))
    assert len(refusals) < 0.8 * ROUNDS
    assert "\n" not in "".join(refusals)


def test_datagrams_of_thousands_of_tiny_packets_beside_a_long_one():
    sent = [context(), data(0, rows=16_000), *[b"\0\0\0\1" * 16_000] * 2]
    with capped():
        assert receive(sent, framing="vita49", output=discard).counts == {"bad": 32_000}
