"""What `send` makes of several inputs, judged by spead2, baseband and our own receiver."""

import io
import socket
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest
import spead2
import spead2.recv
from astropy.time import Time
from astropy.utils import iers
from baseband import data as real
from baseband import vdif

from ipcpipe_services.net.address import Address
from ipcpipe_services.net.framings import make_framing
from ipcpipe_services.net.framings.packing import Wrapping
from ipcpipe_services.net.rehearsal import Faults
from ipcpipe_services.net.sender import Plan, send
from ipcpipe_services.options import Options
from ipcpipe_services.outcome import BadUsage
from ipcpipe_services.sources import open_source
from ipcpipe_services.stopping import Stop
from ipcpipe_services.timestamps import parse_time
from tests.support.inputs import COUNTER, SPEAD, check_counts, listening

iers.conf.auto_download = False
START = parse_time("2016-12-31T23:59:58.5Z")


def send_to(ports, source, framing, faults=None, packets=None, **wrapping):
    addresses = [Address.parse(f"udp://127.0.0.1:{port}") for port in ports]
    plan = Plan(
        addresses, make_framing(framing), Wrapping(**wrapping), packets, 1e7, faults or Faults()
    )
    with closing(source):
        return send(source, plan, Stop())


def caught(source, framing, sockets=1, **how):
    """Each socket's datagrams, and the outcome."""
    with ExitStack() as undo:
        ours = [undo.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(sockets)]
        for each in ours:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
            each.bind(("127.0.0.1", 0))
            each.settimeout(30)
        outcome = send_to([each.getsockname()[1] for each in ours], source, framing, **how)
        for each in ours:
            each.sendto(b"end", each.getsockname())
        return [list(iter(lambda udp=udp: udp.recv(2**16), b"end")) for udp in ours], outcome


@pytest.fixture
def source(tmp_path):
    def make(array, format, **options):
        array.tofile(path := tmp_path / "x.bin")
        return open_source(str(path), Options(format=format, channels=array.shape[1], **options))

    return make


def levels(bits, *shape):
    codes = np.random.default_rng(1).integers(2**bits, size=shape)
    return (2 * codes - (2**bits - 1)).astype("i2" if bits == 8 else "i1")


@pytest.mark.parametrize(("heap", "data"), [(128, "0x4300"), (512, "0x12345")])
def test_spead2_reads_our_heaps(source, heap, data):
    samples, rows = levels(8, 256, 4, 2).astype(">i2"), heap // 4
    framing = f"spead:time=0x1600,step={2 * rows},input=0x4101,inputs=7+3+4+5,data={data}"
    given = source(samples, "ci16_be", start_time=1000_500_000_000)
    sockets, _ = caught(
        given, f"{framing},rate=2e6,epoch=1000", 2, payload_bytes=128, heap_bytes=heap
    )
    found, counts = np.zeros_like(samples), []
    for datagrams in sockets:
        config = spead2.recv.StreamConfig(stop_on_stop_item=False)
        stream, items = spead2.recv.Stream(spead2.ThreadPool(), config), spead2.ItemGroup()
        stream.add_buffer_reader(b"".join(datagrams))
        for each in stream:
            counts.append(each.cnt)
            if "samples" in items.update(each):
                row = (items["timestamp"].value - 10**6) // 2
                channel = [7, 3, 4, 5].index(items["input"].value)
                found[row : row + rows, channel] = items["samples"].value[:, 0]
        assert each.is_end_of_stream()
    assert (found == samples).all()
    assert len(set(counts)) == len(counts) >= 4 * 256 // rows + 4


@pytest.mark.parametrize(("bits", "kind"), [(1, "ri8"), (2, "ci8"), (4, "ri8"), (8, "ci16_le")])
def test_baseband_reads_our_frames_across_a_leap_second(source, bits, kind):
    samples = levels(bits, 6000, 4, *[2] * (kind[0] == "c"))
    rate = 2000 if bits > 1 else 1600  # Too odd for a header to state.
    given = source(samples[: 3 * rate], kind, sample_rate=rate, start_time=START + 5 * 10**8)
    (frames,), _ = caught(given, "vdif:threads=0-1", bits=bits, vtp=True, payload_bytes=200)
    assert [int.from_bytes(each[:8], "little") for each in frames] == list(range(len(frames)))
    with vdif.open(io.BytesIO(b"".join(each[8:] for each in frames)), "rs") as file:
        assert (
            file.start_time.isot,
            file.stop_time.isot,
            round(file.sample_rate.to_value("Hz")),
        ) == (*("2016-12-31T23:59:59.000000000", "2017-01-01T00:00:01.000000000", rate),)
        values = file.read().view("f4").reshape(-1)
    ours = samples[: 3 * rate].reshape(-1)
    assert (np.unique(values, return_inverse=True)[1] == (ours + 2**bits - 1) // 2).all()


def test_a_vdif_file_goes_out_code_for_code_with_its_own_times(caplog):
    (frames,), _ = caught(open_source(real.SAMPLE_VDIF, Options()), "vdif")
    with vdif.open(io.BytesIO(b"".join(frames)), "rs") as ours, vdif.open(real.SAMPLE_VDIF) as its:
        assert abs((ours.start_time - its.start_time).sec) < 1e-9
        assert (ours.sample_rate, ours.samples_per_frame) == (its.sample_rate, 20000)
        assert (ours.read() == its.read()).all()
    assert "taken whole" not in caplog.text


def test_frames_with_padding_are_flagged_and_untimed_ones_take_the_clock(source):
    given = source(levels(2, 100, 1), "ri8", sample_rate=3200, start_time=START + 10**9 // 400)
    (frames,), outcome = caught(given, "vdif", payload_bytes=8)
    assert [each[3] >> 7 for each in frames] == [1, 0, 0, 1]
    assert outcome.summary["flagged_packets"] == 2
    before = int(time.time())
    (frames,), _ = caught(source(levels(2, 32, 1), "ri8", sample_rate=32), "vdif")
    header = vdif.VDIFHeader.fromfile(io.BytesIO(frames[0]))
    assert before <= round(Time(header.time).unix) <= time.time()


def test_a_value_that_is_no_level_is_refused(source):
    given = source(np.full((64, 2), 5, "i1"), "ri8", sample_rate=3200)
    sockets, outcome = caught(given, "vdif:threads=0-1", 2, payload_bytes=8)
    assert sockets == [[], []]
    assert "the value 5" in str(outcome.failure)


def test_a_lone_channel_goes_to_every_input_and_threads_keep_in_step(source):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        udp.bind(("127.0.0.1", 0))
        udp.settimeout(30)
        samples, ports = levels(4, 800, 1), [udp.getsockname()[1]] * 2
        send_to(ports, source(samples, "ri8"), f"{COUNTER},inputs=0-1", payload_bytes=8)
        packets = [udp.recv(99) for _ in range(200)]
    for input in (0, 1):
        assert b"".join(each[12:] for each in packets if each[9] == input) == samples.tobytes()
    steps = np.array([int.from_bytes(each[:8]) for each in packets])
    assert (np.maximum.accumulate(steps) - steps).max() <= 32


@pytest.mark.parametrize(
    ("framing", "inputs", "sockets", "pieces"),
    [
        (f"{SPEAD},inputs=0-3", 4, 3, 2),
        ("spead:time=0x1600,step=1", 1, 2, 1),
        ("spead", 1, 1, 2),
        ("spead:inputs=sockets", 2, 2, 1),
        ("vdif:threads=3+1,stations=Ef+Wb", 4, 2, 1),
        (f"{COUNTER},inputs=4-7", 4, 1, 1),
        ("vita49:stream=9+7", 2, 2, 1),
    ],
)
def test_a_rehearsal_gives_every_row_right_or_marked(
    logged, source, framing, inputs, sockets, pieces
):
    is_vdif, stated = framing.startswith("vdif"), dict(sample_rate=1.6e6)
    rows = 128 if is_vdif else 32 * pieces * inputs // 4
    samples = levels(2, 60 * rows, 4)
    stated |= {} if is_vdif else dict(format="ri8", channels=4 // inputs)
    given = source(samples, "ri8", sample_rate=1.6e6, start_time=START)
    how = dict(payload_bytes=32, heap_bytes=64 if pieces > 1 else None)
    faults = Faults(0.03, 3, 5 * (inputs > 1), seed=4)
    with listening(logged, sockets, framing=framing, idle_timeout=0.3, **stated) as listener:
        sent = send_to(listener.ports, given, framing, faults, **how).summary
        blocks = listener.end()
    found, mask = blocks.rows_and_mask
    lost = mask.repeat(rows, axis=0).repeat(4 // inputs, axis=1)
    assert (found == np.where(lost, 0, samples)).all()
    check_counts(blocks.summary, blocks, pieces)
    got = blocks.summary["inputs"]
    assert sum(each["packets"] for each in got) == sent["packets"]
    assert blocks.summary["missing_packets"] == sent["withheld_packets"] > 0
    for ours, theirs in zip(sent.get("inputs", []), got, strict=False):
        assert tuple(ours.values()) == (theirs["input"], theirs["missing_packets"])
    if framing.startswith("v"):
        assert blocks.blocks[0].time_ns == START


def test_faults_are_as_large_as_asked_and_follow_the_seed(source):
    def order(**faults):
        given, framing = source(levels(4, 400, 2), "ri8"), f"{COUNTER},inputs=0-1"
        (packets,), _ = caught(given, framing, payload_bytes=8, faults=Faults(**faults))
        return np.array([int.from_bytes(each[:8]) for each in packets])

    for steps in (order(reorder=3), order(skew=3)):
        assert (len(steps), (np.maximum.accumulate(steps) - steps).max()) == (100, 3)
    assert order(loss=0.2).tolist() == order(loss=0.2).tolist() != order(loss=0.2, seed=1).tolist()


@pytest.mark.parametrize(
    ("framing", "rate", "how", "said"),
    [
        ("vdif", None, {}, "give --sample-rate"),
        ("vdif", 1e6, dict(payload_bytes=1024), "--payload-bytes 1000 would do"),
        ("vdif", 1e6, dict(bits=8), "--bits is 1 or 2 or 4"),
        ("vdif:threads=0-2", 1e6, {}, "split evenly"),
        ("spead", None, dict(heap_bytes=1500), "multiple of 1024"),
        ("spead", None, dict(sockets=2), "Add time="),
        ("spead", None, dict(vtp=True), "--vtp means nothing"),
        (f"{SPEAD},rate=1e6", 1e6, {}, "the source has 1000000"),
        ("raw", None, dict(sockets=2), "cannot be shared"),
        ("gnuradio", None, dict(faults=Faults(skew=1)), "only one"),
    ],
)
def test_bad_usage_has_a_remedy(source, framing, rate, how, said):
    with pytest.raises(BadUsage, match=said):
        caught(source(levels(2, 64, 4), "ri8", sample_rate=rate), framing, **how)
