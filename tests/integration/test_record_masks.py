"""A recording keeps which input lacks which rows, and a replay gives that back."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import ipcpipe
from ipcpipe_services.formats.sigmf import writing
from ipcpipe_services.options import Options
from ipcpipe_services.outcome import Failure
from ipcpipe_services.sources import open_source
from ipcpipe_services.sources.paced_writer import PacedWriter
from ipcpipe_services.stages.dump import Dump
from ipcpipe_services.stages.record import Record
from ipcpipe_services.stopping import Stop
from tests.support.recording import drive, judged

STEP, LABELS = 4, ["a", "b", "c"]
SAMPLES = {"datatype": "ri8", "sample_rate": 1000, "inputs": LABELS}


def losses():
    lost = np.random.default_rng(0).random((150, 3)) < 0.1
    lost[30:60], lost[60:90, 1], lost[90:120:2], lost[125:128] = False, True, True, True
    return lost


def samples_for(lost, step=STEP):
    return np.int8(7) * ~lost.repeat(step, axis=0)


def record(name, stage, lost, samples=None, times=30, metadata=SAMPLES, drop_at=None):
    samples = samples_for(lost) if samples is None else samples
    step = len(samples) // len(lost)
    ring = dict(slots=16, metadata=metadata, device="cpu", loss_mask_shape=(times, lost.shape[1]))
    with (
        ipcpipe.create(name, (times * step, *samples.shape[1:]), samples.dtype, **ring) as writer,
        ipcpipe.attach(name, batch=4) as reader,
        ThreadPoolExecutor(1) as thread,
    ):
        for first in range(0, len(lost), times):
            if first == drop_at:
                writer.skip(6)
            time_ns = 10**18 + (first * step + 6 * (first >= (drop_at or np.inf))) * 10**6
            rows = samples[first * step :][: times * step]
            writer.write(rows, loss_mask=lost[first : first + times], time_ns=time_ns)
        thread.submit(writer.close)
        drive(stage, reader)


def replayed(name, path, times=7, **options):
    """Its info, its rows, and which input lacks each of those."""
    with closing(open_source(str(path), Options(**options))) as source:
        info, rows, masks = source.info, [], []
        shape = (times * info.packet_rows, *info.row_shape)
        ring = dict(slots=256, device="cpu", loss_mask_shape=(times, len(info.inputs)))
        with (
            ipcpipe.create(f"{name}b", shape, info.dtype, **ring) as writer,
            ipcpipe.attach(f"{name}b") as reader,
        ):
            source.run(PacedWriter(writer, Stop(), 256, None))
            writer.close()
            for block in reader:
                mask = block.loss_mask
                mask = np.zeros((times, len(info.inputs)), bool) if mask is None else mask
                masks.append(mask.repeat(info.packet_rows, axis=0)[: block.rows])
                rows.append(block.array.copy())
    return info, np.concatenate(rows), np.concatenate(masks)


@pytest.mark.parametrize("split_bytes", [None, 3 * 101])
@pytest.mark.parametrize("suffix", ["sigmf-data", "npy", "wav", "dada"])
def test_the_mask_comes_back_even_from_files_split_within_a_packet(
    name, tmp_path, suffix, split_bytes
):
    path, lost = tmp_path / f"x{{index}}.{suffix}", losses()
    record(name, Record(path, split_bytes=split_bytes), lost)
    info, rows, mask = replayed(name, path)
    assert (info.metadata["inputs"], info.packet_rows) == (LABELS, STEP)
    assert np.array_equal(rows, samples_for(lost))
    assert np.array_equal(mask, lost.repeat(STEP, axis=0))


@pytest.mark.parametrize("suffix", ["sigmf-data", "npy"])
def test_the_older_keys_speak_only_of_rows_that_are_all_zeros(name, tmp_path, suffix):
    lost = losses()
    record(name, Record(tmp_path / f"x{{index}}.{suffix}", split_bytes=3 * 421), lost)
    for index, part in enumerate(np.split(lost.all(axis=1).repeat(STEP), [421])):
        path = tmp_path / f"x00000{index}.{suffix}"
        if suffix == "npy":
            marks = map(json.loads, path.with_suffix(".npy.marks.jsonl").read_text().splitlines())
            spans = [(m["row"], m["rows"], m["missing_rows"]) for m in marks if "missing_rows" in m]
        else:
            spans = [
                (
                    a["core:sample_start"],
                    n := a["core:sample_count"],
                    a.get("ipcpipe:missing_rows", n),
                )
                for a in judged(path).get_annotations()
                if a["core:label"] in ("zero-filled", "partly zero-filled")
            ]
        assert all(part[row : row + rows].sum() == zeros for row, rows, zeros in spans)
        assert sum(zeros for *_, zeros in spans) == part.sum()


def test_a_drop_that_became_zeros_lacks_every_input(name, tmp_path):
    lost = losses()
    record(name, Record(tmp_path / "x.npy"), lost, drop_at=60)
    expected = np.insert(lost.repeat(STEP, axis=0), [60 * STEP] * 6, True, axis=0)
    assert np.array_equal(replayed(name, tmp_path / "x.npy")[2], expected)


def test_masks_that_sigmf_has_no_room_for_go_beside_it(name, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_MAX_MASK_BYTES", 300)
    record(name, Record(tmp_path / "x.sigmf-data"), lost := losses())
    assert (tmp_path / "x.sigmf-data.marks.jsonl").exists()
    assert np.array_equal(replayed(name, tmp_path / "x.sigmf-data")[2], lost.repeat(STEP, axis=0))


@pytest.mark.parametrize(("suffix", "beside"), [("sigmf-data", "sigmf-meta"), ("npy", "npy.*")])
@pytest.mark.parametrize(("chance", "most_bytes"), [(0, 4000), (0.5, 30_000)])
def test_whole_packets_of_many_inputs_take_little_room(
    name, tmp_path, suffix, beside, chance, most_bytes
):
    lost = np.random.default_rng(1).random((1000, 130)) < chance
    lost[:, 5] = True
    packets = np.stack([~lost] * 2, axis=2).astype("uint8")
    metadata = {"datatype": "ru8", "packed": {"encoding": "vdif", "bits": 2}}
    record(name, Record(tmp_path / f"x.{suffix}"), lost, packets, 1000, metadata)
    assert next(tmp_path.glob(f"x.{beside}")).stat().st_size < most_bytes
    info, rows, mask = replayed(name, tmp_path / f"x.{suffix}", 300)
    assert info.metadata["packed"] == metadata["packed"]
    assert np.array_equal(rows, packets)
    assert np.array_equal(mask, lost)


def test_a_dump_keeps_the_mask_of_its_window(name, tmp_path):
    stage = Dump(tmp_path / "x.sigmf-data", before=0.1, after=0.2)
    stage._windows.add([10**18 + 301 * 10**6])
    record(name, stage, lost := losses())
    mask = replayed(name, tmp_path / "x.sigmf-data")[2]
    assert np.array_equal(mask, lost.repeat(STEP, axis=0)[201:501])


@pytest.mark.parametrize(("suffix", "beside"), [("sigmf-data", "sigmf-meta"), ("npy", "npy.*")])
def test_a_damaged_mask_is_refused_before_a_ring_is_made(name, tmp_path, suffix, beside):
    record(name, Record(tmp_path / f"x.{suffix}"), losses())
    path = next(tmp_path.glob(f"x.{beside}"))
    path.write_text(path.read_text().replace('"bits": "eJ', '"bits": "AA'))
    with pytest.raises(Failure, match="a loss mask is damaged"):
        open_source(str(tmp_path / f"x.{suffix}"), Options())
