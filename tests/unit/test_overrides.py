"""`--frequency`, `--start-time` and `--metadata`."""

import time

import pytest

from ipcpipe_services.cli.source_options import metadata_of, start_time_of
from ipcpipe_services.outcome import BadUsage, Failure
from ipcpipe_services.samples import SampleFormat, StreamInfo
from ipcpipe_services.source import Source
from ipcpipe_services.sources.overrides import Overridden, Overrides
from tests.support.packets import ROWS, SECOND, START, Collector, context, data, write_pcap
from tests.support.replay import replay

GIVEN = 1_714_979_289_500_000_000
MS = 10**6
RESTART = {"metadata": {"sender_restarted": True}}


class Scripted(Source):
    """Each step is a number of rows to drop, or what to say of a block of 10 rows."""

    def __init__(self, steps, rate):
        self.info, self._steps = StreamInfo(SampleFormat.parse("ri8"), 1, rate), steps

    def run(self, output):
        for step in self._steps:
            if isinstance(step, int):
                output.skip(step)
            else:
                output.claim()
                output.publish(10, **step)


def blocks_of(steps, rate=1000, **overrides):
    source = Overridden(Scripted(steps, rate), Overrides(**overrides))
    source.run(output := Collector(source.info, 10))
    return output.blocks


def at(milliseconds):
    return {"time_ns": START + milliseconds * MS}


@pytest.mark.parametrize(
    ("steps", "milliseconds"),
    [
        ([{}, {}, 30, {}], [0, 10, 50]),
        ([at(0), at(10), at(5000), {}], [0, 10, 5000, 5010]),
        ([{}, at(700), at(900)], [0, 10, 210]),
        ([{}, RESTART, {}], [0, None, None]),
        ([at(0), at(5000) | RESTART], [0, 5000]),
        ([at(0), at(10), at(-5000) | RESTART, at(-4990)], [0, 10, None, None]),
    ],
    ids=["drop", "jump", "dated late", "restart", "clock ran on", "clock was reset"],
)
def test_later_times_follow_from_the_start_for_as_long_as_they_can(steps, milliseconds):
    times = [block.time_ns for block in blocks_of(steps, start_time=GIVEN)]
    assert times == [None if each is None else GIVEN + each * MS for each in milliseconds]


def test_with_no_rate_only_the_first_block_has_a_time():
    assert [b.time_ns for b in blocks_of([{}, {}], None, start_time=GIVEN)] == [GIVEN, None]


def test_now_is_when_the_first_block_began():
    before = time.time_ns()
    first, second = blocks_of([{}, {}], start_time="now")
    assert before <= first.time_ns + 10 * MS == second.time_ns <= time.time_ns()


def test_a_live_pause_is_measured_by_this_hosts_clock():
    before = time.time_ns()
    resumed = {"time_ns": before + 3600 * 10**9, "metadata": {"after_pause": True}}
    elapsed = blocks_of([{}, resumed], start_time=GIVEN)[1].time_ns - GIVEN - 10 * MS
    assert resumed["time_ns"] - time.time_ns() <= elapsed <= 3600 * 10**9


def test_times_past_what_a_block_holds_are_refused():
    with pytest.raises(Failure, match="Correct --start-time or --sample-rate"):
        blocks_of([{}, {}], 1e-9, start_time=GIVEN)


def test_retunes_keep_their_distance_from_a_first_frequency_that_comes_late():
    steps = [{}, *({"metadata": {"frequency": hertz}} for hertz in (5, 7, "high"))]
    said = [block.metadata.get("frequency") for block in blocks_of(steps, frequency=100)]
    assert said == [None, 100, 102, "high"]


def test_they_outrank_a_capture_and_keep_its_retune_and_pause(name, tmp_path):
    later = [data(n, second=SECOND + 7200) for n in range(20, 40)]
    sent = [context(hertz=1000), *map(data, range(20)), context(hertz=1500), *later]
    given = {"frequency": 5e9, "start_time": GIVEN, "metadata": {"antenna": "north"}}
    got = replay(name, write_pcap(tmp_path / "x.pcap", sent), 200, framing="vita49", **given)
    assert got.samples[::ROWS, 0, 0].tolist() == list(range(1, 41))
    assert (got.metadata["frequency"], got.metadata["antenna"]) == (5e9, "north")
    assert "live" not in got.metadata
    assert [block.time_ns for block in got.blocks] == [GIVEN, GIVEN + 7200 * 10**9 + 200_000]
    assert got.blocks[1].metadata["frequency"] == 5e9 + 500


@pytest.mark.parametrize("text", ["2024-05-06T07:08:09.5Z", "2024-05-06T09:08:09.5+02:00"])
def test_the_times_that_a_refusal_suggests(text):
    with pytest.raises(BadUsage) as refusal:
        start_time_of("2024-05-06T07:08:09.5")
    assert text in str(refusal.value)
    assert start_time_of(text) == GIVEN


@pytest.mark.parametrize("text", ["2024-05-06", "", "1714979289", "9999-01-01T00:00:00Z"])
def test_what_is_not_a_time_with_a_zone(text):
    with pytest.raises(BadUsage, match="not a time with its zone"):
        start_time_of(text)


def test_a_value_is_json_or_else_text():
    items = ["a=1.5", "b=[1, true]", "c=two words=x", "d=NaN", "e=1e999", 'f="7"', "g=007", "h="]
    values = [1.5, [1, True], "two words=x", "NaN", "1e999", "7", "007", ""]
    assert list(metadata_of(items).values()) == values


@pytest.mark.parametrize(
    ("items", "words"),
    [
        (["a"], "not KEY=VALUE"),
        (["=1"], "not KEY=VALUE"),
        (["a=1", "a=2"], "key of its own"),
        (["frequency=1"], "Give --frequency"),
        (["sample_rate=1"], "Give --sample-rate"),
    ],
)
def test_metadata_that_is_refused(items, words):
    with pytest.raises(BadUsage, match=words):
        metadata_of(items)


def test_from_the_command_line_and_variables_with_spaces(name, command, make_reader, tmp_path):
    (path := tmp_path / "two words.cu8").write_bytes(bytes(range(200)))
    env = {
        "IPCPIPE_PRODUCE_SOURCE": str(path),
        "IPCPIPE_PRODUCE_METADATA": "site=Jodrell Bank\nn=2",
    }
    given = ["--frequency", "433.92e6", "--start-time", "2024-05-06T07:08:09.5Z"]
    producer = command("produce", name, *given, "--device", "cpu", env=env)
    reader = make_reader()
    assert [reader.metadata[key] for key in ("frequency", "site", "n")] == [
        433.92e6,
        "Jodrell Bank",
        2,
    ]
    blocks = [(block.time_known, block.time_ns, block.array.tobytes()) for block in reader]
    assert blocks == [(True, GIVEN, bytes(range(200)))]
    producer.end().succeeded()
