"""What `doctor` makes of a host's interfaces and NUMA nodes."""

import pytest

from ipcpipe_services.ops.ingest_limits import mtu, numa
from ipcpipe_services.ops.problem import Problem


def host(root, *, nodes=("0-3,8", "4-7"), nic=0, gpu=0, size=9000):
    card, port = "bus/pci/devices/0000:17:00.0", "devices/pci0/0000:03:00.0"
    files = {f"devices/system/node/node{n}/cpulist": each for n, each in enumerate(nodes)}
    files |= {"class/net/lo/mtu": 65536, "class/net/docker0/mtu": 1500}
    files |= {"class/net/eth9/device/numa_node": 1, "class/net/eth9/operstate": "down"}
    files |= {"class/net/eth9/mtu": 1500, "class/net/eth0/mtu": size}
    files |= {f"{port}/numa_node": nic, f"{port}/virtio0/vendor": 0}
    files |= {f"{card}/vendor": "0x10de", f"{card}/class": "0x030200", f"{card}/numa_node": gpu}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    (root / "class/net/eth0/device").symlink_to(root / port / "virtio0")
    return root


def warning(check, *arguments):
    with pytest.raises(Problem) as raised:
        check(*arguments)
    assert raised.value.remedy
    assert not raised.value.fatal
    return f"{raised.value.finding}\n{raised.value.remedy}"


def test_only_real_interfaces_that_are_up_need_jumbo_frames(tmp_path):
    assert mtu(host(tmp_path / "a")) == "eth0 9000"
    assert "ip link set eth0 mtu 9000" in warning(mtu, host(tmp_path / "b", size=1500))
    assert "no physical interface" in warning(mtu, tmp_path / "none")


def test_all_on_one_node_is_well(tmp_path):
    assert numa(host(tmp_path / "a"), {1, 8}) == (
        "eth0 on node 0; GPU 0000:17:00.0 on node 0; the allowed cores on node 0"
    )
    assert "one node" in numa(host(tmp_path / "b", nodes=["0-7"], nic=-1, gpu=-1), {0})
    assert "GPU" not in numa(host(tmp_path / "c", gpu=1), {0}, uses_gpu=False)


@pytest.mark.parametrize(
    ("how", "cores", "said"),
    [
        (dict(nic=1, gpu=1), {0, 4}, "--cpus from 4-7"),
        (dict(), {4}, "numactl -N 0 -m 0"),
        (dict(gpu=1), {0}, "move the NIC or the GPU"),
        (dict(nic=-1), {0}, "eth0 on a node that the host does not tell"),
        (dict(nodes=()), {0}, "does not tell its nodes"),
    ],
)
def test_anything_else_gets_a_remedy(tmp_path, how, cores, said):
    assert said in warning(numa, host(tmp_path, **how), cores)
