"""The server of `ipcpipe view`, with a client in place of a browser."""

import http.client
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from urllib.parse import urlsplit

import aiohttp
import pytest

import ipcpipe
from ipcpipe_services.ops.view.server import MOST_PAGES
from tests.support import gpu
from tests.support.commands import Command, Ended
from tests.support.rings import files_of, wait_until
from tests.support.view import Client, peak_of, tone, url_of, viewers_of

TUNED = {"sample_rate": 1e6, "frequency": 100e6}
TONE = tone(4096, 1 / 8)


@pytest.fixture(scope="module")
def url():
    server = Command("view", "--port", 0, "--allow-host", "dish.example")
    try:
        yield url_of(server.process)
        server.signal(signal.SIGINT)
        ended = server.end()
        assert (ended.status, "Traceback" in ended.errors) == (0, False), ended.errors
    finally:
        server.dispose()


@pytest.fixture
def watch(url, name, cleanup):
    return lambda: cleanup.enter_context(Client(url, name))


@pytest.fixture
def make_radio(name, cleanup):
    def make(device="cpu", **options):
        options = {"slots": 8, "device": device, "metadata": TUNED} | options
        return cleanup.enter_context(ipcpipe.create(name, TONE.shape, TONE.dtype, **options))

    return make


def first_frame(page, writer, block=TONE):
    """It goes on sending, as a reader gets only what is published after it has attached."""
    frames = []

    def has_come():
        writer.write(block)
        with suppress(TimeoutError):
            frames.extend(message for message in [page.next(0.02)] if "kind" in message)
        return frames

    wait_until(has_come)
    return frames[0]


def newest_frame(page, writer):
    return page.until(lambda message: message.get("seq") == writer.totals.blocks - 1)


def request(url, method="GET", path="/", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers
    finally:
        connection.close()


def test_the_page_is_on_loopback_and_may_load_nothing_from_elsewhere(url):
    status, text, headers = request(url)
    assert urlsplit(url).hostname == "127.0.0.1"
    assert (status, "<canvas" in text) == (200, True)
    assert "default-src 'self'" in headers["Content-Security-Policy"]


def test_it_answers_only_to_its_own_names(url):
    own = ["localhost:1", "127.0.0.1", "[::1]:9465", "dish.example"]
    foreign = ["other.example", "localhost.other.example", "192.0.2.1", "localhost@other", ""]
    assert {request(url, Host=host)[0] for host in own} == {200}
    assert {request(url, Host=host)[0] for host in foreign} == {403}
    assert "--allow-host" in request(url, Host="other.example")[1]


def test_only_its_own_page_may_open_the_websocket(url):
    with Client(url, Origin=url.rstrip("/")) as page:
        assert "rings" in page.next()
    for origin in ("http://other.example", "http://127.0.0.1:1", "null"):
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            Client(url, Origin=origin)


def test_it_takes_no_orders_and_serves_no_other_file(url):
    assert {request(url, method)[0] for method in ("POST", "PUT", "DELETE")} == {405}
    paths = ("/server.py", "/../server.py", "/..%2Fserver.py")
    assert {request(url, path=path)[0] for path in paths} == {404}
    for text in ("clean", "[]", '{"ring": "../x", "channel": 0}', '{"ring": "x", "channel": "0"}'):
        with Client(url) as page:
            page.say(text)
            with pytest.raises(ConnectionError, match="did not understand"):
                page.receive()


def test_it_makes_no_ring_and_leaves_a_dead_one_as_it_is(url, name, make_peer, sweep):
    def state_in(survey):
        return [ring["state"] for ring in survey.get("rings", ()) if ring["name"] == name]

    with Client(url, name) as page:
        assert (state_in(page.next()), files_of(name)) == ([], [])
        peer = make_peer()
        peer("writer = small_ring(name, 'cpu')")
        wait_until(lambda: page.next() and viewers_of(name))
        peer.kill()
        page.until(lambda survey: state_in(survey) == ["dead"])
    assert ipcpipe.status(name).state == "dead"


def test_one_reader_serves_all_pages_and_leaves_with_the_last(url, name, make_radio):
    writer = make_radio()
    with Client(url) as elsewhere:
        elsewhere.next()
        assert viewers_of(name) == []
        with Client(url, name) as first, Client(url, name) as second:
            assert first_frame(first, writer)["ring"] == second.frame()["ring"] == name
            assert [reader.lossy for reader in viewers_of(name)] == [True]
        wait_until(lambda: not viewers_of(name))


def test_nothing_waits_for_a_slow_page_or_piles_up_behind_it(make_radio, watch):
    writer = make_radio()
    slow, quick = watch(), watch()
    first_frame(quick, writer)
    for _ in range(3):
        for _ in range(2 * writer.slots):
            writer.write(TONE, timeout=0)
        newest = newest_frame(quick, writer)
    with pytest.raises(TimeoutError):
        slow.receive(timeout=0.01)
    assert slow.frame()["seq"] == newest["seq"]


@pytest.mark.long
def test_the_reader_leaves_a_page_that_has_stopped_asking_and_comes_back(name, make_radio, watch):
    writer, page = make_radio(), watch()
    first_frame(page, writer)
    wait_until(lambda: not viewers_of(name))
    first_frame(page, writer)
    assert len(viewers_of(name)) == 1


def test_it_shows_the_tone_and_follows_a_retune(make_radio, watch, device):
    writer, page = make_radio(device), watch()
    frame = first_frame(page, writer)
    assert peak_of(frame, frame["data"]) == 100.125e6
    for marks in ({"frequency": 200e6}, {}):
        writer.write(TONE, metadata=marks)
        frame = newest_frame(page, writer)
        assert (peak_of(frame, frame["data"]), frame["is_tuning_sure"]) == (200.125e6, True)


def test_it_shows_a_ring_that_is_filled_on_the_gpu(make_radio, watch, cuda):
    writer = make_radio(cuda, fill="device")
    frame = first_frame(watch(), writer, gpu.cupy().asarray(TONE))
    assert peak_of(frame, frame["data"]) == 100.125e6


def test_a_page_that_comes_late_is_told_that_it_may_have_missed_a_retune(make_radio, watch):
    writer = make_radio()
    writer.write(TONE, metadata={"frequency": 200e6})
    assert not first_frame(watch(), writer)["is_tuning_sure"]


def test_a_ring_that_it_cannot_read_says_why(url, name, make_radio):
    make_radio(slots=1)
    with Client(url, name) as page:
        assert "needs 2 slots" in page.frame()["problem"]


def test_one_page_too_many_is_told_so(url, cleanup):
    for _ in range(MOST_PAGES):
        cleanup.enter_context(Client(url))
    with Client(url) as page, pytest.raises(ConnectionError, match="Close one"):
        page.receive()


def test_a_port_in_use_gets_one_message(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = command("view", "--port", taken.getsockname()[1]).end()
    assert "is in use. Choose another --port" in ended.complaint(1)


@pytest.mark.parametrize("arguments", [["view"], ["demo", "--view"]])
def test_without_the_extra_it_says_what_to_install(arguments):
    hide = "import runpy, sys; sys.modules['aiohttp'] = None"
    code = f"{hide}; runpy.run_module('ipcpipe', run_name='__main__')"
    ended = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    line = Ended(ended.returncode, ended.stdout, ended.stderr).complaint(1)
    assert "pip install '.[view]'" in line
    assert ended.stderr.splitlines() == [line]


@pytest.mark.long
@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu)])
def test_the_demo_shows_its_station_in_both_rings_and_leaves_nothing(command, where):
    demo = command("demo", "--view", "--port", 0, "--device", where)
    url, band = url_of(demo.process).split("#")
    rings = [band, band.replace("band", "spectra"), band.replace("band", "camera")]
    try:
        for ring in rings[:2]:
            with Client(url, ring) as page:
                frame = page.frame()
            assert peak_of(frame, frame["data"]) == pytest.approx(434.02e6, abs=1e3)
        with Client(url, rings[2]) as page:
            assert page.frame()["kind"] == "image"
    finally:
        demo.signal(signal.SIGINT)
        ended = demo.end()
    assert ended.succeeded() == {"url": url}
    assert [files_of(ring) for ring in rings] == [[], [], []]
