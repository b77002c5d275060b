"""Which VITA-49 stream is read, and what its context packets do."""

import struct
from functools import partial

import pytest

from ipcpipe_services.outcome import BadUsage, Failure
from ipcpipe_services.samples import SampleFormat, StreamInfo
from ipcpipe_services.source import IncompleteInput
from tests.support import packets
from tests.support.packets import CI16, HERTZ, RATE, ROWS, context, data, vrt, write_pcap
from tests.support.replay import replay

receive = partial(packets.receive, framing="vita49")
ALL = list(range(1, 41))
STATED = {"format": "ci16_be", "sample_rate": RATE}
either = pytest.mark.parametrize("is_capture", [False, True], ids=["live", "capture"])
ways = pytest.mark.parametrize("stated", [{}, STATED], ids=["described", "stated"])


def two_streams(kind=1):
    """Ours, 7, and 9, which has its own rate, format and retune."""
    sent = [data(0, kind=kind), data(0, stream=9, value=-1)]
    sent += [context(stream=9, hertz=1, rate=5, payload=(1 << 29 | 7 << 6 | 7, 0)), context()]
    for n in range(1, 40):
        sent += [data(n, stream=9, value=-1), data(n, kind=kind)]
    sent.insert(30, context(stream=9, hertz=2, rate=None, payload=None))
    return sent


def frequencies(got):
    return {block.metadata.get("frequency", got.metadata.get("frequency")) for block in got.blocks}


def test_a_capture_of_two_streams_is_refused_until_one_is_chosen(name, tmp_path):
    path = write_pcap(tmp_path / "x.pcap", two_streams())
    with pytest.raises(Failure, match=r"0x7 \(40 packets\), 0x9 \(40 packets\).*stream=ID"):
        replay(name, path, framing="vita49")
    with pytest.raises(Failure, match=r"only these.*0x7"):
        replay(name, path, framing="vita49:stream=8")
    got = replay(name, path, framing="vita49:stream=0x7")
    assert got.samples[::ROWS, 0, 0].tolist() == ALL
    assert (got.metadata["frequency"], got.metadata["sample_rate"]) == (HERTZ, RATE)


@ways
@pytest.mark.parametrize("kind", [1, 0], ids=["with an ID", "with none"])
def test_live_keeps_to_the_first_stream_and_warns(stated, kind, caplog):
    got = receive(two_streams(kind), **stated)
    assert (got.values, got.counts) == (ALL, {"bad": 40})
    assert frequencies(got) - {None} == {HERTZ}  # Unknown, for data before its context.
    assert caplog.text.count("passing over VITA-49 stream 0x9") == 1


def test_a_chosen_stream_passes_over_the_others_quietly(caplog):
    got = receive(two_streams(), framing="vita49:stream=7")
    assert (got.values, got.counts, caplog.text) == (ALL, {"other": 40}, "")


def test_a_chosen_stream_that_never_comes_is_named_beside_those_that_did():
    with pytest.raises(Failure, match=r"stream 0x8. Choose from 0x7"):
        receive(two_streams(), framing="vita49:stream=8")
    with pytest.raises(IncompleteInput, match="no packet was of the chosen stream"):
        receive(two_streams(), framing="vita49:stream=8", **STATED)


@ways
@either
def test_a_stream_of_context_alone_does_not_take_the_port(stated, is_capture):
    chassis = context(stream=1, hertz=5, rate=None, payload=None)
    got = receive([chassis, context(), *map(data, range(40))], is_capture=is_capture, **stated)
    assert (got.values, frequencies(got)) == (ALL, {HERTZ})


@ways
@either
def test_data_with_no_id_takes_the_only_context(stated, is_capture):
    sent = [context(), *(data(n, kind=0) for n in range(40))]
    sent.insert(21, context(200, hertz=5))
    got = receive(sent, is_capture=is_capture, **stated)
    assert (got.values, frequencies(got)) == (ALL, {HERTZ, 5})


@either
def test_extension_data_beside_the_samples_is_not_samples(is_capture):
    sent = [packet for n in range(40) for packet in (data(n), data(n, kind=3, value=-1))]
    got = receive([context(), *sent], is_capture=is_capture)
    assert (got.values, got.counts) == (ALL, {})


@either
@pytest.mark.parametrize("arrives_before", [15, 23, 26])
def test_a_retune_starts_a_block_at_its_timestamp(arrives_before, is_capture):
    sent = [context(offset=-1000), *map(data, range(40))]
    sent.insert(1 + arrives_before, context(230, hertz=10**8, rate=None, payload=None))
    sent.insert(-5, context(350, hertz=None, offset=500, rate=None, payload=None))
    got = receive(sent, is_capture=is_capture)
    assert (got.values, got.metadata["frequency"]) == (ALL, HERTZ - 1000)
    assert got.changes("frequency") == [(230, 10**8 - 1000), (350, 10**8 + 500)]


def test_a_retune_with_a_stale_timestamp_starts_at_the_next_packet():
    sent = [context(), *map(data, range(40))]
    sent.insert(26, context(hertz=5))
    assert receive(sent).changes("frequency") == [(250, 5)]


UNREAD = {
    "ci4": (1 << 31 | 1 << 29 | 3 << 6 | 3, 0),
    "ci14_be in 16 bits": (1 << 31 | 1 << 29 | 15 << 6 | 13, 0),
    "ci12 padded to whole words": (1 << 29 | 11 << 6 | 11, 0),
    "polar": (CI16 ^ 3 << 29, 0),
    "with tags": (CI16 | 1 << 16, 0),
    "in repeated groups": (CI16, 3 << 16),
    "item format 13": (CI16 | 13 << 24, 0),
}


@ways
@either
@pytest.mark.parametrize("words", UNREAD)
def test_a_format_that_is_not_unpacked_is_refused(words, stated, is_capture):
    sent = [context(payload=UNREAD[words]), *map(data, range(40))]
    with pytest.raises(Failure, match=f"{words}.*context=ignore"):
        receive(sent, is_capture=is_capture, **stated)
    assert receive(sent, framing="vita49:context=ignore", **STATED).values == ALL


def test_ignoring_context_needs_both_format_and_rate():
    with pytest.raises(BadUsage, match="both --format and --sample-rate"):
        receive([], framing="vita49:context=ignore", format="ci16_be")


@pytest.mark.parametrize("first", [[], [context(payload=(0, 0))]], ids=["none", "blank format"])
def test_a_capture_with_no_context_takes_the_options(name, tmp_path, first):
    path = write_pcap(tmp_path / "x.pcap", [*first, *map(data, range(40))])
    with pytest.raises(Failure, match="--format and --sample-rate would do"):
        replay(name, path, framing="vita49")
    assert replay(name, path, framing="vita49", **STATED).samples[::ROWS, 0, 0].tolist() == ALL


def test_a_capture_of_other_packets_is_refused():
    with pytest.raises(Failure, match="no VITA-49 data packets"):
        receive([bytes(64)] * 3, is_capture=True)


def test_fields_with_attributes_are_not_taken_for_values():
    limits = struct.pack(">IIqq", 1 << 21 | 1 << 7, 1 << 29 | 1 << 28, 5 << 20, 1 << 20)
    assert receive([context(), data(0), vrt(4, 0, 1, limits), data(1)]).values == [1, 2]


def test_a_vector_is_channels():
    got = receive([context(payload=(CI16, 1)), *(data(n, rows=2 * ROWS) for n in range(40))])
    assert (got.samples.shape, got.values) == ((400, 2, 2), ALL)


def test_packed_pairs_are_widened():
    pairs = bytes.fromhex("7ff800001fff") * 3 + bytes(2)
    sent = [vrt(1, 6 * n, n, pairs) for n in range(5)]
    got = receive([context(payload=(1 << 31 | 1 << 29 | 11 << 6 | 11, 0)), *sent])
    assert got.samples[:, 0].tolist() == [[2047, -2048], [1, -1]] * 15


@either
def test_an_option_outranks_the_context_with_a_warning(caplog, is_capture):
    sent = [context(rate=5, payload=(CI16, 1)), *map(data, range(40))]
    got = receive(sent, is_capture=is_capture, format="CI16_BE", sample_rate=RATE, channels=1)
    assert (got.values, got.metadata["sample_rate"]) == (ALL, RATE)
    assert [record.args[0] for record in caplog.records] == ["--channels", "--sample-rate"]


def test_a_new_rate_ends_the_stream_and_each_remedy_reads_on():
    before, after = [context(), *map(data, range(20))], list(map(data, range(20, 40)))
    collector = packets.Collector(StreamInfo(SampleFormat.parse("ci16_be")), 300)
    with pytest.raises(IncompleteInput, match=r"sample_rate changed from 1000000.0 to 5.0"):
        receive([*before, context(rate=5), *after], output=lambda *_: collector)
    assert sum(len(block.array) for block in collector.blocks) == 200
    ignoring = {"framing": "vita49:context=ignore", **STATED}
    assert receive([*before, context(rate=5), *after], **ignoring).values == ALL
    assert receive([context(), *after]).values == ALL[20:]
