"""SigMF in archives, with extensions, and at a leap second."""

import io
import json
import subprocess
import tarfile

import numpy as np
import pytest
import sigmf

from ipcpipe_services.outcome import BadUsage, Failure
from ipcpipe_services.timestamps import parse_time
from tests.support.replay import replay

SAMPLES = np.arange(200, dtype="<i2").reshape(100, 1, 2)


def meta(capture=None, **header):
    found = {"core:datatype": "ci16_le", "core:sample_rate": 1000, "core:version": "1.2.0"}
    captures = [{"core:sample_start": 0, **(capture or {})}]
    return json.dumps({"global": found | header, "captures": captures, "annotations": []}).encode()


def pair(folder, text):
    (folder / "x.sigmf-data").write_bytes(SAMPLES.tobytes())
    (folder / "x.sigmf-meta").write_bytes(text)
    return folder / "x.sigmf-meta"


def archive(path, members, kind=tarfile.PAX_FORMAT):
    with tarfile.open(path, "w", format=kind) as file:
        for member, data in members.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(data)
            file.addfile(entry, io.BytesIO(data))
    return path


@pytest.mark.parametrize("called", ["x.sigmf", "x.tar", "x.cs16", "x"])
def test_the_sigmf_packages_archive_is_read_under_any_name(name, tmp_path, called):
    sigmf.fromfile(pair(tmp_path, meta())).archive(str(tmp_path / "made.sigmf"))
    found = replay(name, (tmp_path / "made.sigmf").rename(tmp_path / called), format="ci16_le")
    np.testing.assert_array_equal(found.samples, SAMPLES)
    assert found.metadata["sample_rate"] == 1000


@pytest.mark.parametrize("kind", [tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT, tarfile.PAX_FORMAT])
def test_other_members_are_passed_over(name, tmp_path, kind):
    members = {
        "./é/x.sigmf-data": SAMPLES.tobytes(),
        "./é/._x.sigmf-meta": b"\0\5",
        "README": b"hi",
    }
    path = archive(tmp_path / "a.sigmf", members | {"./é/x.sigmf-meta": meta()}, kind)
    np.testing.assert_array_equal(replay(name, path).samples, SAMPLES)


def test_one_of_several_recordings_is_chosen_by_name(name, tmp_path):
    members = {"a/a.sigmf-meta": meta(), "a/a.sigmf-data": bytes(8)}
    members |= {"b/b.sigmf-meta": meta(), "b/b.sigmf-data": SAMPLES.tobytes()}
    path = archive(tmp_path / "two.sigmf", members)
    with pytest.raises(BadUsage, match="sigmf:recording=NAME"):
        replay(name, path)
    found = replay(name, path, file_format="sigmf:recording=b")
    np.testing.assert_array_equal(found.samples, SAMPLES)


def test_a_linked_dataset_is_read_once_unpacked(name, tmp_path):
    pair(tmp_path, meta())
    (tmp_path / "x.sigmf-data").rename(tmp_path / "real")
    (tmp_path / "x.sigmf-data").symlink_to("real")
    subprocess.run(
        ["tar", "cf", "a.sigmf", "real", "x.sigmf-data", "x.sigmf-meta", "--remove-files"],
        cwd=tmp_path,
        check=True,
    )
    with pytest.raises(Failure, match="tar xf"):
        replay(name, tmp_path / "a.sigmf")
    subprocess.run(["tar", "xf", "a.sigmf"], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(replay(name, tmp_path / "x.sigmf-meta").samples, SAMPLES)


def test_an_archive_that_is_cut_or_damaged_is_whole_or_refused(name, tmp_path):
    members = {"x/x.sigmf-meta": meta(), "x/x.sigmf-data": SAMPLES.tobytes()}
    path, random = tmp_path / "x.sigmf", np.random.default_rng(1)
    whole, refused = archive(path, members).read_bytes(), 0
    cuts = [whole[:end] for end in range(300, 2200, 50)]
    for at in random.choice([*range(512), *range(1024, 1536)], 40):
        cuts.append(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    for data in cuts:
        path.write_bytes(data)
        try:
            np.testing.assert_array_equal(replay(name, path).samples, SAMPLES)
        except Failure:
            refused += 1
    assert 60 < refused < len(cuts)


@pytest.mark.parametrize(
    "declared", [[{"name": "packed", "version": "1.0.0", "optional": False}], {"packed": "v1"}]
)
def test_a_required_extension_is_refused_unless_waived(name, tmp_path, declared):
    path = pair(tmp_path, meta(**{"core:extensions": declared}))
    with pytest.raises(Failure, match=r"'packed'.*sigmf:extensions=ignore"):
        replay(name, path)
    found = replay(name, path, file_format="sigmf:extensions=ignore")
    np.testing.assert_array_equal(found.samples, SAMPLES)


def test_a_leap_second_is_the_second_after_it(name, tmp_path):
    path = pair(tmp_path, meta({"core:datetime": "2016-12-31T23:59:60.5Z"}))
    assert replay(name, path).blocks[0].time_ns == 1_483_228_800_500_000_000
    assert parse_time("2017-01-01T08:59:60+09:00") == 1_483_228_800 * 10**9
    with pytest.raises(ValueError, match="leap second"):
        parse_time("2016-12-31T12:00:60Z")
