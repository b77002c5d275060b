"""The page of `ipcpipe view` in headless Chromium, judged by its words and its pixels."""

import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import dropwhile, groupby
from urllib.parse import urlsplit

import numpy as np
import pytest

import ipcpipe
from tests.support.browser import chromium_path, launch
from tests.support.rings import PATIENCE, wait_until
from tests.support.view import tone, url_of, viewers_of

playwright_api = pytest.importorskip("playwright.sync_api")
expect, sync_playwright = playwright_api.expect, playwright_api.sync_playwright

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not chromium_path(), reason="needs Chromium: apt-get install chromium"),
]
expect.set_options(timeout=PATIENCE * 1000)

TUNED = {"sample_rate": 409_600, "frequency": 100e6}
TONE = tone(4096, 1 / 8)  # 51.2 kHz above the centre.
GAP_COLOURS, LOSS_COLOUR = {(21, 25, 33), (44, 52, 68)}, (255, 123, 114)
# The axes are on a canvas, so their labels are noted as they are drawn.
NOTE_LABELS = """
const { setTransform, fillText } = CanvasRenderingContext2D.prototype;
Object.assign(CanvasRenderingContext2D.prototype, {
  setTransform(...all) { window.labels = []; setTransform.apply(this, all); },
  fillText(...all) { labels.push([...all, this.textAlign]); fillText.apply(this, all); },
});
"""
PIXELS = """([id, ...box]) =>
  [...document.getElementById(id).getContext("2d").getImageData(...box).data]"""
FIX_THE_PLOT = """height => Object.assign(document.getElementById("stage").style,
  { position: "fixed", right: 0, bottom: 0, width: "900px", height: `${height}px` })"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = launch(playwright)
        yield browser
        browser.close()


@pytest.fixture
def server(command):
    started = command("view", "--port", 0)
    started.url = url_of(started.process)
    return started


@pytest.fixture
def page(browser):
    """The test fails if the page has an error, opens a dialog or asks another host for anything."""
    page, mishaps = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.add_init_script(NOTE_LABELS)
    page.on("pageerror", mishaps.append)
    page.on("dialog", mishaps.append)
    page.on("request", lambda each: "//127.0.0.1:" in each.url or mishaps.append(each))
    yield page
    page.close()
    assert mishaps == []


@pytest.fixture
def shown(page, server, name):
    """Alerts about other tests' rings come and go, and would move the plot as it is measured."""
    page.goto(f"{server.url}#{name}")
    page.evaluate(FIX_THE_PLOT, 540)
    return page


class Feed:
    """A writer that sends `block` again and again, and drops it if the ring is full."""

    def __init__(self, name, block, **options):
        self.block, self.metadata = block, None
        self.is_paused = self.loses_rows = False
        self._writer = ipcpipe.create(name, block.shape, block.dtype, device="cpu", **options)
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def _run(self):
        while not self._ended.wait(0.01):
            if self.loses_rows:
                self._writer.skip(len(self.block))
            if not self.is_paused:
                with suppress(ipcpipe.RingTimeout):
                    self._writer.write(self.block, timeout=0, metadata=self.metadata)

    def close(self):
        self._ended.set()
        self._thread.join()
        self._writer.abort()


@pytest.fixture
def feed(name, cleanup):
    def start(block=TONE, metadata=TUNED):
        started = Feed(name, block, metadata=metadata, slots=8)
        cleanup.callback(started.close)
        return started

    return start


class Plot:
    """Where things are on the canvas, worked out from the labels that a person would read."""

    def __init__(self, page):
        self._page = page
        wait_until(lambda: page.evaluate("'labels' in window"))  # It has been drawn.
        page.evaluate("new Promise(requestAnimationFrame)")
        centred = [each[:3] for each in page.evaluate("labels") if each[3] == "center"]
        *ticks, (self.title, _, title_y) = centred
        self.ticks = [float(text) for text, _, _ in ticks]
        self._slope, self._start = np.polyfit(self.ticks, [x for _, x, _ in ticks], 1)
        self.box = page.locator("#plot").bounding_box()
        self.top = round(title_y) + 12  # Of the waterfall.

    def x_of(self, value):
        return round(self._start + self._slope * value)

    def pixels(self, x, y, width, height):
        found = self._page.evaluate(PIXELS, ["plot", x, y, width, height])
        return np.reshape(found, (-1, 4))[:, :3]

    def column(self, x):
        height = int(self.box["height"]) - self.top - 10
        return list(map(tuple, self.pixels(x, self.top, 1, height).tolist()))

    def shows_a_line_at(self, value):
        """In the waterfall's newest rows, of which the very first may be still empty."""
        width = int(self.box["width"]) - 20
        brightness = self.pixels(0, self.top, width, 4).sum(axis=1).reshape(4, -1).max(axis=0)
        brightness[:60] = 0  # The labels of the time axis.
        return brightness.max() > 500 and abs(brightness.argmax() - self.x_of(value)) <= 2


def produce_a_tone(command, name, *options):
    paced = ["--bytes-per-second", "2MB", "--block-bytes", "64KiB", "--device", "cpu"]
    return command("produce", name, "--source", "tone", *paced, *options)


def card_of(page, name):
    return page.locator(f"a.ring[href='#{name}']")


def test_the_tone_shows_at_its_frequency_in_each_channel(shown, command, name, sweep):
    producer = produce_a_tone(command, name, "--frequency", 100e6, "--channels", 2)
    expect(shown.locator("#caption")).to_contain_text("peak 100.1250 MHz")
    wait_until(lambda: Plot(shown).shows_a_line_at(100.125))
    plot = Plot(shown)
    assert plot.title == "frequency, MHz"
    shown.mouse.move(plot.box["x"] + plot.x_of(99.8), plot.box["y"] + 50)
    expect(shown.locator("#readout")).to_have_text(re.compile(r"(99\.799|99\.80)\d+ MHz\s.* dBFS"))
    expect(card_of(shown, name)).to_contain_text("MB/s")

    shown.select_option("#channel", "1")
    expect(shown.locator("#caption")).to_contain_text("peak 100.1406 MHz")
    producer.signal(signal.SIGINT)
    expect(shown.locator("#notice")).to_contain_text(f"There is no ring {name} now")


def test_a_retune_moves_the_axis(shown, feed):
    radio = feed()
    expect(shown.locator("#caption")).to_contain_text("peak 100.0512 MHz")
    assert 100 in Plot(shown).ticks
    radio.metadata = {"frequency": 433e6}
    expect(shown.locator("#subtitle")).to_contain_text("centre 433 MHz")
    wait_until(lambda: Plot(shown).shows_a_line_at(433.0512))
    assert all(432.7 < tick < 433.3 for tick in Plot(shown).ticks)


def test_the_colour_scale_finds_a_faint_tone(shown, feed):
    feed(TONE * np.float32(1e-9))
    expect(shown.locator("#caption")).to_contain_text("-180.0 dB")
    wait_until(lambda: Plot(shown).shows_a_line_at(100.0512))


def test_rows_can_be_shown_as_spectra(shown, feed):
    feed(np.ones((256, 64), "f4") + (np.arange(64) == 40), {})
    shown.select_option("#mode", label="Rows as spectra")
    expect(shown.locator("#caption")).to_have_text("peak bin 40, 2")


def test_a_producer_that_waits_for_readers_is_explained(shown, make_writer):
    make_writer("cpu")
    expect(shown.locator("#notice")).to_contain_text("--readers 0")


def test_a_stalled_reader_is_named_until_it_goes(shown, feed, make_reader, name):
    feed()
    reader = make_reader(label="archive")
    alert = shown.locator("#alerts p", has_text=name)
    expect(alert).to_have_text(re.compile(rf"archive \(pid \d+\) holds back {name}\."))
    expect(card_of(shown, name)).to_contain_text("8/8 slots full")
    expect(card_of(shown, name)).to_contain_text("idle")
    expect(shown).to_have_title(re.compile(r"\(!\)"))
    reader.close()
    expect(alert).to_have_count(0)


def test_a_killed_and_restarted_producer_comes_back(shown, command, name, sweep):
    producer = produce_a_tone(command, name, "--frequency", 100e6)
    expect(shown.locator("#caption")).to_contain_text("peak 100.1250 MHz")
    producer.signal(signal.SIGKILL)
    expect(shown.locator("#notice")).to_contain_text("This ring is dead")
    expect(shown.locator("#alerts")).to_contain_text(name)

    produce_a_tone(command, name, "--frequency", 200e6, "--format", "ci16_le")
    expect(shown.locator("#caption")).to_contain_text("peak 200.1250 MHz")
    expect(card_of(shown, name)).to_contain_text("1 restart")
    expect(shown.locator("#notice")).to_be_hidden()
    expect(shown.locator("#alerts")).not_to_contain_text(name)


def test_labels_and_metadata_are_shown_as_text(shown, feed, make_reader, name):
    script, image = "<script>alert(1)</script>", "<img src=x onerror=alert(2)>"
    feed(np.stack([TONE, TONE], axis=1), {image: script, "inputs": [script, image]})
    expect(shown.locator("#channel")).to_contain_text(image)
    make_reader(label=script)
    expect(shown.locator("#alerts p", has_text=name)).to_contain_text(script)
    expect(card_of(shown, name).locator("..")).to_contain_text(script)
    expect(shown.locator("#details")).to_contain_text(image + script)
    assert shown.locator("body script, main img").count() == 0


def test_a_pause_is_a_gap_and_lost_rows_are_marked(shown, feed, name):
    radio = feed()
    expect(shown.locator("#caption")).to_contain_text("peak 100.0512 MHz")
    wait_until(lambda: Plot(shown).shows_a_line_at(100.0512))
    radio.is_paused = True
    expect(shown.locator("#notice")).to_contain_text("No block for")
    radio.is_paused = False
    wait_until(lambda: Plot(shown).shows_a_line_at(100.0512))
    plot = Plot(shown)
    is_gap = [colour in GAP_COLOURS for colour in plot.column(plot.x_of(100.0512))]
    # From the top: the tone, the pause, and the tone before it.
    assert [gap for gap, _ in groupby(dropwhile(bool, is_gap))][:3] == [False, True, False]

    margin = int(plot.box["width"]) - 10
    assert LOSS_COLOUR not in plot.column(margin)
    radio.loses_rows = True
    wait_until(lambda: LOSS_COLOUR in plot.column(margin))
    expect(card_of(shown, name)).to_contain_text("rows dropped")


def test_a_burst_of_one_line_stays_in_sight_as_it_scrolls_down_a_short_plot(shown, name, cleanup):
    shown.evaluate(FIX_THE_PLOT, 240)
    writer = ipcpipe.create(name, TONE.shape, TONE.dtype, device="cpu", metadata=TUNED)
    cleanup.callback(writer.abort)
    wait_until(lambda: viewers_of(name))
    writer.write(TONE)
    expect(shown.locator("#notice")).to_contain_text("No block for")
    places = set()

    def has_scrolled():
        plot = Plot(shown)
        column = plot.column(plot.x_of(100.0512))
        lit = [y for y, colour in enumerate(column) if colour not in GAP_COLOURS]
        assert lit, f"the burst vanished after it was at {sorted(places)}"
        places.add(lit[0])
        return len(places) == 8

    wait_until(has_scrolled)


def test_an_image_ring_shows_its_newest_frame(shown, feed):
    camera = feed(np.full((1, 24, 32, 3), (200, 0, 0), "u1"), {})
    expect(shown.locator("#subtitle")).to_have_text(re.compile(r"32 . 24 pixels"))
    expect(shown.locator("#image")).to_be_visible()
    assert shown.evaluate(PIXELS, ["image", 5, 5, 1, 1]) == [200, 0, 0, 255]
    camera.block = np.full((1, 24, 32, 3), (0, 0, 99), "u1")
    wait_until(lambda: shown.evaluate(PIXELS, ["image", 5, 5, 1, 1]) == [0, 0, 99, 255])


def test_another_ring_shows_its_newest_values(shown, feed):
    hits = feed(np.array([(1, 2.5), (2, 7.25)], [("beam", "i4"), ("snr", "f4")]), {})
    expect(shown.locator("#values th")).to_have_text(["row", "beam", "snr"])
    newest = shown.locator("#values tr").nth(1).locator("td").last
    expect(newest).to_have_text("7.25")
    hits.block = np.array([(3, 9.5)], hits.block.dtype)
    expect(newest).to_have_text("9.5")


def test_with_no_rings_it_says_how_to_start_one(page, cleanup):
    alone = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
    alone += ['mount -t tmpfs shm /dev/shm && exec "$@"', "sh"]
    if (probe := subprocess.run([*alone, "true"], capture_output=True)).returncode:
        pytest.skip(f"cannot make an empty /dev/shm: {probe.stderr.decode().strip()}")

    def start(*words):
        process = cleanup.enter_context(subprocess.Popen(words, stderr=subprocess.PIPE))
        cleanup.callback(process.kill)
        return process

    server = start(*alone, sys.executable, "-m", "ipcpipe", "view", "--port", "0")
    page.goto(url_of(server))
    expect(page.get_by_text("There are no rings yet")).to_be_visible()
    advice = page.locator("#empty pre").first.inner_text().split()
    beside = ["nsenter", f"--target={server.pid}", "--user", "--mount", "--preserve-credentials"]
    start(*beside, sys.executable, "-m", *advice, "--device", "cpu")
    expect(page.locator("#caption")).to_contain_text("peak 125.0 kHz")
    expect(page.locator("#empty")).to_be_hidden()


def test_it_says_when_the_server_is_gone_and_carries_on_after(shown, server, feed, command):
    radio = feed()
    expect(shown.locator("#caption")).to_contain_text("peak 100.0512 MHz")
    server.signal(signal.SIGKILL)
    expect(shown.locator("#alerts")).to_contain_text("The server is gone")
    radio.metadata = {"frequency": 433e6}
    command("view", "--port", urlsplit(server.url).port)
    expect(shown.locator("#caption")).to_contain_text("peak 433.0512 MHz")
    expect(shown.locator("#alerts")).not_to_contain_text("The server is gone")


def test_nothing_sticks_out_on_a_phone(shown, feed, make_reader):
    shown.reload()  # With the plot in its own place.
    feed(metadata=TUNED | {"comment": "x" * 300})
    make_reader(label="y" * 30, lossy=True)
    shown.set_viewport_size({"width": 360, "height": 740})
    expect(shown.locator("#caption")).to_contain_text("peak 100.0512 MHz")
    expect(shown.locator("#graph")).to_contain_text("y" * 30)
    assert shown.evaluate("document.documentElement.scrollWidth") == 360
    assert len(Plot(shown).ticks) >= 3
