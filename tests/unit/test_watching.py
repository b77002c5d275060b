"""Rates, metrics and the doctor's advice."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from rich.console import Console

from ipcpipe_services.ops import driver, watch
from ipcpipe_services.ops.metrics import RingCollector
from ipcpipe_services.ops.rates import RateMeter
from ipcpipe_services.stopping import Stop
from tests.support.rings import send


class SlowStream(Stop):
    """A clock that moves only while the watcher sleeps, and a block every `gap` seconds of it."""

    def __init__(self, writer, gap, monkeypatch):
        super().__init__()
        self.writer, self.gap, self.now, self.due = writer, gap, 0.0, 0.7 * gap
        monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: self.now))
        send(writer, 1)
        self.rate = writer.totals.bytes / gap

    def sleep(self, seconds):
        self.now += max(seconds, 1e-6)
        while self.due <= self.now:
            send(self.writer, 1)
            self.due += self.gap


def shown(outcome):
    console = Console(width=200)
    with console.capture() as capture:
        console.print(outcome.view)
    return capture.get()


@pytest.mark.parametrize("gap", [0.001, 0.5, 0.524, 2.9])
def test_status_and_top_time_a_stream_at_any_pace(name, make_writer, monkeypatch, gap):
    stream = SlowStream(make_writer("cpu"), gap, monkeypatch)
    rate = pytest.approx(stream.rate, rel=0.05, abs=1)
    assert watch.status(name, None, 3, stream).summary["bytes_per_second"] == rate
    assert stream.now < 2 * gap + 0.3
    assert watch.top(name, 1, 3, stream).summary["rings"][0]["bytes_per_second"] == rate


def test_a_stream_slower_than_the_wait_needs_a_longer_one(name, make_writer, monkeypatch):
    stream = SlowStream(make_writer("cpu"), 5, monkeypatch)
    text = shown(watch.status(name, None, 3, stream))
    assert "no block for 3.0 s" in text
    assert "B/s" not in text
    found = watch.status(name, None, 6, stream).summary
    assert found["bytes_per_second"] == pytest.approx(stream.rate, rel=0.05, abs=1)


def test_a_rate_holds_between_blocks_and_ends_with_a_stall():
    meter = RateMeter(1, 0, 0)
    for now, total in [(3, 100), (13, 200), (22, 200)]:
        meter.update(now, total)
    assert meter.bytes_per_second == 10
    meter.update(34, 200)
    assert (meter.bytes_per_second, meter.idle_seconds) == (0, 21)


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_objects_only_to_the_old_name(name, make_writer, make_reader):
    make_writer("cpu").set_counters({"packets": 1})
    make_reader(label='"a\\b"')

    def check(old_names):
        registry = CollectorRegistry()
        registry.register(RingCollector(name, old_names))
        page = generate_latest(registry)
        assert b"ipcpipe_writer_events_total{" in page
        return subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True)

    clean = check(old_names=False)
    assert (clean.returncode, clean.stderr) == (0, b"")
    (objection,) = check(old_names=True).stderr.splitlines()
    assert objection.startswith(b"ipcpipe_writer_counter_total ")


@pytest.mark.parametrize(
    ("version", "cards", "advice"),
    [
        (13000, [(9, 0), (7, 5)], "cuda13 extra"),
        (13000, [(9, 0), (7, 0)], "cuda12 extra (CUDA 13 does not run on a card older"),
        (12040, [(9, 0)], "cuda12 extra (CUDA 13 needs driver 580"),
        (13000, [], "cuda13 extra (or cuda12"),
    ],
)
def test_the_extra_suits_the_driver_and_the_oldest_card(monkeypatch, version, cards, advice):
    def answering(answer):
        return lambda result, *arguments: setattr(result._obj, "value", answer(*arguments))

    library = SimpleNamespace(
        cuInit=lambda _: 0,
        cuDriverGetVersion=answering(lambda: version),
        cuDeviceGetCount=answering(lambda: len(cards)),
        cuDeviceGet=answering(lambda ordinal: ordinal),
        cuDeviceGetAttribute=answering(lambda attribute, card: cards[card][attribute - 75]),
    )
    monkeypatch.setattr(driver, "_library", lambda: library)
    assert driver.extra_for(driver.cuda_version(), driver.compute_capabilities()).startswith(advice)
