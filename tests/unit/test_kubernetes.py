"""The manifests that a pipeline file becomes, and what is refused."""

import math
import os
import sys

import pytest

import ipcpipe
from ipcpipe_services.cli.pipeline_commands import read_all_hosts
from ipcpipe_services.outcome import BadUsage
from ipcpipe_services.runner.compose import compose_file
from ipcpipe_services.runner.kubernetes import manifests
from ipcpipe_services.runner.kubernetes.plan import ExportOptions, plan_for
from ipcpipe_services.runner.kubernetes.shared_memory import MIB, Ring
from tests.support.commands import Command
from tests.support.pods import LIVE_ON_TWO_HOSTS, Manifests
from tests.support.rings import files_of

RX = '[nodes.rx]\nsource = "tone"\n'
OWN = '[nodes.own]\ninput = "rx"\nstage = "exported:same"\n'
RECORD = '[nodes.r]\ninput = "rx"\nstage = "record"\noutput = "x.npy"\n'
SPECTRUM = RECORD.replace("record", "spectrum").replace("npy", "npz")
THREE_HOSTS = f"""
[hosts]
a = "192.0.2.1:9000"
b = "192.0.2.2"
c = "192.0.2.3"
idle = "192.0.2.4"
{RX}host = "a"
blocks = 5
{OWN}host = "b"
{RECORD.replace('"rx"', '"own"')}host = "c"
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "exported.py").write_text("def same(x): return x\n")

    def read(text, device=None):
        return read_all_hosts(tmp_path / "pipeline.toml", device, text)

    yield read
    sys.modules.pop("exported", None)


@pytest.fixture
def plan(read):
    def plan(text, **options):
        options = ExportOptions(**{"name": "p"} | options)
        return plan_for(read(text, options.device), options)

    return plan


@pytest.fixture
def export(plan):
    return lambda text, **options: Manifests(manifests(plan(text, **options)))


def gpus_of(exported):
    resources = {name: exported.container(name)["resources"] for name in exported.templates}
    return {name: each.get("limits", {}).get("nvidia.com/gpu") for name, each in resources.items()}


def on_two_hosts(node):
    """One source, and `node` once on each of two other hosts."""
    hosts = THREE_HOSTS.partition(OWN)[0]
    return hosts + "".join(
        node.replace("]", f"_{host}]", 1) + f'host = "{host}"\n' for host in "bc"
    )


def test_a_machines_limits_hold_for_each_host_and_not_for_all_together(plan):
    more = OWN + 'workers = 40\nhost = "b"\n'
    pods = plan(on_two_hosts(OWN + "workers = 40\n")).pods
    assert [pod.processes > 40 for pod in pods] == [False, True, True]
    with pytest.raises(BadUsage, match=r"host 'b': the readers of 'rx' need \d+ of its 64 seats"):
        plan(on_two_hosts(OWN + "workers = 40\n") + more)


def test_hosts_may_give_outputs_one_name_unless_they_share_a_volume(plan):
    assert [pod.claim for pod in plan(on_two_hosts(RECORD)).pods] == [None, "p-b", "p-c"]
    with pytest.raises(BadUsage, match=r"'r_b' and 'r_c' both write x\.npy on the claim all"):
        plan(on_two_hosts(RECORD), claims={None: "all"})


def test_one_file_under_two_names_is_one_output(plan):
    absolute = RECORD.replace(".r]", ".s]").replace("x.npy", "/data/x.npy")
    with pytest.raises(BadUsage, match="'r' and 's' both write"):
        plan(RX + "blocks = 5\n" + RECORD + absolute)


def test_only_the_export_for_one_machine_holds_all_hosts_to_its_limits(tmp_path):
    (file := tmp_path / "pipeline.toml").write_text(on_two_hosts(RECORD))
    apart, together = (
        Command("export", kind, file, as_json=False) for kind in ("kubernetes", "compose")
    )
    assert len(Manifests(apart.end().out).templates) == 3
    assert "two nodes write" in together.end().complaint(2)


def test_each_host_finds_the_others_by_their_services(export):
    exported = export(THREE_HOSTS)
    assert {name: exported.container(name)["command"][4:] for name in exported.templates} == {
        "p-a": ["--host=a", "--listen=0.0.0.0", "--keys=/etc/ipcpipe/keys"],
        "p-b": ["--host=b", "--listen=0.0.0.0", "--address=a=p-a", "--keys=/etc/ipcpipe/keys"],
        "p-c": ["--host=c", "--address=b=p-b", "--keys=/etc/ipcpipe/keys"],
    }
    assert [exported.services_of(name) for name in exported.templates] == [["p-a"], ["p-b"], []]
    specs = [each["spec"] for each in exported.of_kind("Service").values()]
    assert [[port["port"] for port in spec["ports"]] for spec in specs] == [[9000], [7460]]
    assert all(spec["publishNotReadyAddresses"] for spec in specs)


def test_a_host_gets_only_the_keys_for_its_part_and_only_from_a_secret(export):
    exported = export('[bridges]\nkeys = "keys"\n' + THREE_HOSTS)
    secret = exported.volumes("p-a")["keys"]["secret"]
    assert secret["secretName"] == "p-keys"
    assert [item["key"] for item in secret["items"]] == ["server.key_secret", "client.key"]
    assert not exported.of_kind("Secret")
    assert "keys" not in export("[bridges]\ntrusted_network = true\n" + THREE_HOSTS).text
    assert "keys" not in export(RX).text


@pytest.mark.parametrize(
    ("given", "gpus"), [(None, [None, 1, None]), ("cpu", [None] * 3), ("cuda:1", [2, 1, None])]
)
def test_only_a_host_that_uses_a_gpu_asks_for_one(export, given, gpus):
    assert list(gpus_of(export(THREE_HOSTS, device=given)).values()) == gpus


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (RX, "StatefulSet"),
        (RX + "blocks = 0\n", "Job"),
        (RX.replace("tone", "udp://0.0.0.0:4991") + "idle_timeout = 5\n", "Job"),
        (RX + '[nodes.file]\nsource = "x.npy"\n', "Job"),
    ],
)
def test_only_a_pipeline_that_never_ends_is_started_again(export, text, kind):
    (workload,) = export(text).of_kind("Job", "StatefulSet").values()
    assert workload["kind"] == kind
    assert workload["spec"].get("backoffLimit") == (0 if kind == "Job" else None)


def test_a_host_with_files_or_a_sink_of_its_own_has_a_claim(plan):
    def claims(text, **options):
        return [pod.claim for pod in plan(text, **options).pods]

    assert claims(THREE_HOSTS) == [None, None, "p-c"]
    assert claims(THREE_HOSTS, claims={"a": "x"}) == ["x", None, "p-c"]
    assert claims(THREE_HOSTS, claims={"a": "x", None: "y"}) == ["x", "y", "y"]
    assert claims(RX + OWN) == claims(RX.replace("tone", "/data/in/x.npy")) == ["p"]


def test_the_modules_that_are_imported_go_with_the_file_and_no_others(export, tmp_path):
    files = {
        "exported.py": b"def same(x):\n    from filters.fir import taps\n",
        "filters/fir.py": b"import numpy, constants  # $(HOME)\n",
        "filters/unfinished.py": b"def \xff",
        "constants.py": b"import exported\n",
    }
    (tmp_path / "filters").mkdir()
    for path, content in (files | {"passwords.py": b"", "filters/notes.txt": b""}).items():
        (tmp_path / path).write_bytes(content)
    exported = export(RX + OWN)
    assert exported.files_of(exported.volumes("p")["modules"]["configMap"]) == files
    assert "$(" not in str(exported.templates)

    (tmp_path / "constants.py").write_text("taps = 4\n")
    assert export(RX + OWN).templates != exported.templates
    (tmp_path / "constants.py").write_text("#" * 200_000)
    with pytest.raises(BadUsage, match="Install the modules in the image"):
        export(RX + OWN)


@pytest.mark.parametrize(
    ("source", "ports", "is_the_machines"),
    [
        ('["udp://0.0.0.0:5000-5001", "udp://[::]:6000"]', [5000, 5001, 6000], False),
        ('"udp://239.1.2.0+3:7148"', [], True),
        ('"udp://192.0.2.1:5000"', [], True),
        ('"udp://0.0.0.0:5000?interface=eth1"', [], True),
        ('"rtl_tcp://127.0.0.1:1234"', [], True),
        ('"zmq://radio.example:5555"', [], False),
    ],
)
def test_a_source_gets_a_service_or_its_machines_network(export, source, ports, is_the_machines):
    exported = export(f"[nodes.rx]\nsource = {source}\n")
    services = exported.of_kind("Service").values()
    assert [port["port"] for each in services for port in each["spec"]["ports"]] == ports
    spec = exported.templates["p"]["spec"]
    assert ("hostNetwork" in spec, "nodeSelector" in spec) == (is_the_machines, is_the_machines)


def test_long_names_are_cut_and_stay_distinct(export):
    near, far = "9_" * 31 + "A", "9_" * 31 + "B"
    exported = export(LIVE_ON_TWO_HOSTS.replace("near", near).replace("far", far), name=None)
    first, second = exported.templates
    assert max(len(first), len(second)) <= 52
    assert f"--address={near}={first}" in exported.container(second)["command"]


@pytest.mark.parametrize(
    ("text", "options", "complaint"),
    [
        (RX + RECORD, {}, r"stopped by the existing x.npy. Put .* x_\{time\}.npy"),
        (RX + RECORD + "overwrite = true\n", {}, "would overwrite x.npy"),
        (RX + SPECTRUM, {}, "Add overwrite = true"),
        (RX + RECORD.replace("x.npy", "/tmp/{time}.npy"), {}, "not on its pod's volume"),
        (RX.replace("tone", "in/../../x.npy"), {}, "not on its pod's volume"),
        (RX.replace("tone", "-"), {}, "standard stream"),
        (RX.replace("tone", "udp://0.0.0.0:0"), {}, "Give a port from 1"),
        (LIVE_ON_TWO_HOSTS.replace("near", "a_b").replace("far", "A-B"), {}, "both have .* p-a-b"),
        (RX, {"name": "My Search"}, "such as my-search"),
        (RX, {"claims": {None: "Disk"}}, "no name of a PersistentVolumeClaim"),
        (THREE_HOSTS, {"claims": {"d": "disk"}}, "names host 'd'"),
        (THREE_HOSTS, {"block_bytes": {"r": 1}}, "writes no ring. Use rx, own"),
    ],
)
def test_what_could_not_work_is_refused(export, text, options, complaint):
    with pytest.raises(BadUsage, match=complaint):
        export(text, **options)


@pytest.mark.parametrize(
    ("block_bytes", "slots"), [(64, None), (64, 1024), (1 << 17, None), (9 * MIB, None), (MIB, 3)]
)
def test_the_bound_on_a_rings_size_holds_and_is_close(name, device, block_bytes, slots):
    options = {"slots": slots, "device": device, "fill": "device"}
    with ipcpipe.create(name, (block_bytes,), "uint8", **options):
        sizes = [os.stat(f"/dev/shm/{file}").st_size for file in files_of(name)]
    real = sum(math.ceil(size / 4096) * 4096 for size in sizes)
    assert real <= Ring(block_bytes, slots, device == "cuda").most_bytes <= 1.05 * real + 4 * MIB


def test_an_unknown_block_size_is_named_and_can_be_stated(plan):
    assumed = plan(THREE_HOSTS, device="cpu")
    assert "block size of own. " in next(assumed.notes())
    stated = plan(THREE_HOSTS, device="cpu", block_bytes={"own": 100 * MIB})
    assert not any("block size" in note for note in stated.notes())
    assert stated.pods[0].shm_bytes == assumed.pods[0].shm_bytes
    assert stated.pods[2].shm_bytes > 2 * 4 * 100 * MIB > assumed.pods[2].shm_bytes


def test_the_memory_request_covers_dev_shm_and_the_workers_rings(export):
    alone, shared = export(RX + OWN), export(RX + OWN + "workers = 2\n")
    assert shared.shm_bytes("p") > alone.shm_bytes("p") + 2 * 8 * 8 * MIB
    request = shared.container("p")["resources"]["requests"]["memory"]
    assert int(request.removesuffix("Mi")) * MIB > shared.shm_bytes("p")


def test_a_compose_file_runs_every_host_on_one_machine(read):
    text = compose_file(read(THREE_HOSTS, "cpu"), "cpu")
    assert (text.count("- --process"), "--host" in text) == (2 * 3, False)


def test_the_command_prints_manifests_and_keeps_its_notes_apart(tmp_path):
    (file := tmp_path / "live.toml").write_text(LIVE_ON_TWO_HOSTS)
    options = ["--name=p", "--image=mine:1", "--claim=far=disk", "--block-bytes=rx=100MiB"]
    exporting = Command("export", "kubernetes", file, *options, as_json=False)
    misused = Command("export", "compose", file, *options, as_json=False)
    ended = exporting.end()
    exported = Manifests(ended.out)
    assert exported.container("p-far")["image"] == "mine:1"
    assert exported.shm_bytes("p-far") > 400 * MIB
    assert "secret generic p-keys" in ended.errors
    assert "PersistentVolumeClaim named disk" in ended.errors
    assert "are for kubernetes" in misused.end().complaint(2)
