"""GNU Radio's messages, with no socket."""

import struct

import numpy as np
import pytest

from ipcpipe_services.outcome import Failure
from ipcpipe_services.samples import SampleFormat, StreamInfo
from ipcpipe_services.sources.gnuradio import pmt
from ipcpipe_services.sources.gnuradio.messages import Decoder
from ipcpipe_services.sources.pieces import BlockFiller
from tests.support.fuzz import Discard, fuzz
from tests.support.senders import real, symbol, tagged, timestamp

INFO = StreamInfo(SampleFormat.parse("ci16_le"))
DATA = np.random.default_rng(5).bytes(4000)
NOON = 1_700_000_000
PDU = b"\7\6\x0a\0\0\0\0\6\1\0abcdef"
EVERY_KIND = b"\x08\0\0\0\x08\0\1\6\3abcd\5" + bytes(16) + b"\x0d12345678" + PDU
EVERY_KIND += b"\x09\7" + symbol("a") + real(1) + b"\6"


def decode(messages, has_tags=None, item_bytes=None, info=INFO):
    decoder = Decoder("the sink", info, has_tags, item_bytes)
    return [piece for message in messages for piece in decoder.decode(memoryview(message))]


def joined(pieces):
    return b"".join(piece.data for piece in pieces)


def cut(size, item_bytes, lost=()):
    starts = [start for start in range(0, len(DATA), size) if start // size not in lost]
    return [tagged(start // item_bytes, DATA[start : start + size]) for start in starts]


@pytest.mark.parametrize("value", [EVERY_KIND, b"\7\0" * 20_000 + b"\6"], ids=["each", "long list"])
def test_other_tags_are_passed_over(value):
    assert joined(decode([tagged(7, DATA, (8, "burst", value))])) == DATA


@pytest.mark.parametrize(("item_bytes", "size"), [(4, 40), (2, 42), (1, 3), (1, 41), (40, 80)])
def test_rows_keep_their_places_whatever_the_item_and_the_loss(item_bytes, size):
    messages = cut(size, item_bytes, lost={0, 2, 5, 6, 8, 20})
    pieces = decode(messages, item_bytes=item_bytes)
    first = -(-size // 4)
    for piece in pieces:
        assert piece.data == DATA[4 * (first + piece.row) :][: len(piece.data)]
    assert first + pieces[-1].row + len(pieces[-1].data) // 4 == 1000
    assert not pieces[-1].labels.breaks


@pytest.mark.parametrize("item_bytes", [1, 2, 8, 40])
def test_items_of_another_size_are_not_taken_for_losses_or_restarts(item_bytes):
    with pytest.raises(Failure, match=rf"add \?item-bytes={item_bytes} "):
        decode(cut(40, item_bytes))
    pieces = decode(cut(40, item_bytes), item_bytes=item_bytes)
    assert (joined(pieces), pieces[-1].row) == (DATA, 990)


def test_early_losses_are_not_taken_for_smaller_items():
    assert decode(cut(40, 4, lost={1, 3, 5, *range(9, 99, 2)}))[-1].row == 990


def test_bare_items_that_split_rows():
    messages = [DATA[:6], DATA[6:]]
    with pytest.raises(Failure, match="item-bytes=N"):
        decode(messages)
    assert joined(decode(messages, item_bytes=2)) == DATA
    assert joined(decode(messages, info=StreamInfo(SampleFormat.parse("ri16_le")))) == DATA


@pytest.mark.parametrize(
    "message",
    [b"\xf0\x5f\1\0" + DATA, tagged(0, DATA[:41]), b"\xf0\x5f\2" + bytes(41), PDU],
    ids=["damaged", "either", "version 2", "PDU"],
)
def test_a_first_message_that_may_not_be_samples_needs_the_users_word(message):
    with pytest.raises(Failure, match=r"\?tags=no"):
        decode([message])
    assert joined(decode([message], has_tags=False)) == message


def test_later_samples_may_start_as_a_header_does():
    messages = [DATA, b"\xf0\x5f\1\0" + DATA, tagged(0, DATA[:41])]
    assert joined(decode(messages)) == b"".join(messages)


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([DATA, tagged(0, DATA)], "may or may not"),
        ([tagged(0, DATA), DATA], "is missing"),
        ([tagged(0, b"")[:18]], "cut short"),
        ([tagged(9, DATA, (8, "a", b"\0"))], "another message"),
        ([tagged(0, DATA, (0, "a", b"\xff"))], "unknown type 255"),
        ([tagged(0, DATA, (0, "a", b"\x0a\x0b\xff\xff\xff\xff\0"))], "cut short"),
        ([tagged(0, DATA, (0, "rx_rate", real(1e6)), (5, "rx_rate", real(2e6)))], "one rate"),
    ],
)
def test_nonsense_is_never_samples(messages, words):
    with pytest.raises(Failure, match=words):
        decode(messages)


def test_the_values_in_a_message_are_limited(monkeypatch):
    monkeypatch.setattr(pmt, "MAX_VALUES", 1000)
    with pytest.raises(Failure, match="over 1,000 values"):
        decode([tagged(0, b"\7" * 4000, (0, "a", b"\7"))])


@pytest.mark.parametrize("value", [symbol("high"), real(float("nan")), timestamp(2**63, 0), b"\6"])
@pytest.mark.parametrize("key", ["rx_freq", "rx_rate", "rx_time"])
def test_a_senseless_value_is_ignored_with_a_warning(key, value, caplog):
    (piece,) = decode([tagged(0, DATA, (0, key, value))])
    assert piece.labels == (0, None, None)
    assert f"{key} tag whose value makes no sense" in caplog.text


def test_a_clock_that_was_never_set_gives_no_date_but_shows_a_jump():
    times = [(row, "rx_time", timestamp(seconds, 0)) for row, seconds in ((0, 3), (10, 4), (20, 9))]
    pieces = decode([tagged(0, DATA, (0, "rx_rate", real(10)), *times)])
    assert [(piece.row, piece.labels.breaks) for piece in pieces] == [(0, 0), (10, 0), (20, 1)]
    assert not any(piece.labels.clock for piece in pieces)


def test_fuzz():
    radio = [(2, "rx_time", timestamp(NOON, 0.5)), (2, "rx_rate", real(1e6))]
    others = [(3, "rx_freq", b"\3" + struct.pack(">i", 10**8)), (4, "other", EVERY_KIND)]
    originals = [
        tagged(2, DATA[:40], *radio),
        tagged(2, DATA[:40], *others, *radio),
        PDU + DATA[:4],
    ]

    def parse(message):
        filler = BlockFiller(Discard(INFO, 16), INFO, 0)
        for piece in decode(
            [message, tagged(12, DATA[:40])] if message[:1] == b"\xf0" else [message]
        ):
            filler.add(piece)
        filler.flush()

    words = [bytes([kind]) for kind in range(15)] + [real(5e-324), real(float("inf"))]
    outcomes = fuzz(parse, originals, 3000, words=words)
    assert outcomes["read"] > 100 < outcomes["refused"]
