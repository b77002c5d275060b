"""What limits how fast packets come in, as sysfs tells it. None of it is a failure."""

import os
from pathlib import Path

from .problem import Problem

SYSFS = Path("/sys")
_JUMBO = 9000
_NVIDIA, _DISPLAY = "0x10de", "0x03"  # A PCI vendor, and the start of a PCI class.


def mtu(sysfs: Path = SYSFS) -> str:
    sizes = {each.name: _read(each / "mtu") for each in _interfaces(sysfs)}
    known = {name: int(size) for name, size in sizes.items() if size.isdigit()}
    if not known:
        raise Problem(
            "no physical interface that is up is visible from here",
            "For fast UDP, check the MTU on the host. In a container, use the host's network.",
        )
    finding = ", ".join(f"{name} {size}" for name, size in known.items())
    if small := [name for name, size in known.items() if size < _JUMBO]:
        raise Problem(
            f"{finding}, so packets of 8 KiB are fragmented or dropped on {', '.join(small)}",
            f"For such packets, run `ip link set {small[0] if len(small) == 1 else 'NAME'} mtu "
            f"{_JUMBO}`, and set the switch and the sender to match.",
        )
    return finding


def numa(sysfs: Path = SYSFS, allowed: set[int] | None = None, *, uses_gpu: bool = True) -> str:
    """Whether some NIC, some GPU and all the allowed cores are on one node."""
    lists = {
        int(each.name[4:]): _read(each / "cpulist")
        for each in sysfs.glob("devices/system/node/node[0-9]*")
    }
    if len(lists) == 1:
        return "the host shows one node, which everything shares"
    ask = "For fast UDP, see `nvidia-smi topo -m` on the host, and keep to the NIC's node."
    if not lists:
        raise Problem("the host does not tell its nodes", ask)
    allowed = os.sched_getaffinity(0) if allowed is None else allowed
    cores = {node for node, text in lists.items() if _cores(text) & allowed}
    nics = {each.name: _node_of(each / "device", sysfs) for each in _interfaces(sysfs)}
    gpus = {f"GPU {each.name}": _node_of(each, sysfs) for each in _gpus(sysfs) if uses_gpu}
    places = [
        f"{name} on {'a node that the host does not tell' if node is None else f'node {node}'}"
        for name, node in (nics | gpus).items()
    ]
    listed = ", ".join(map(str, sorted(cores)))
    finding = "; ".join([*places, f"the allowed cores on node{'s' * (len(cores) > 1)} {listed}"])
    if not nics:
        raise Problem(f"no physical interface is visible; {finding}", ask)
    of_nics, of_gpus = ({n for n in each.values() if n is not None} for each in (nics, gpus))
    shared = of_nics & of_gpus if gpus else of_nics
    if not shared and None in (nics | gpus).values():
        raise Problem(finding, ask)
    if not shared:
        raise Problem(
            finding,
            "Samples cross between nodes. For fast UDP, move the NIC or the GPU to a slot of the "
            f"other's node, or else run under `numactl -N {min(of_nics)} -m {min(of_nics)}`.",
        )
    node = min(shared & cores or shared)
    if cores != {node}:
        raise Problem(
            finding,
            f"For fast UDP, run the producer under `numactl -N {node} -m {node}`, or give it "
            f"--cpus from {lists.get(node) or f'node {node}'}.",
        )
    return finding


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _interfaces(sysfs: Path) -> list[Path]:
    """Loopback, bridges and tunnels have no device."""
    return [
        each
        for each in sorted(sysfs.glob("class/net/*"))
        if (each / "device").exists() and _read(each / "operstate") != "down"
    ]


def _gpus(sysfs: Path) -> list[Path]:
    return [
        each
        for each in sorted(sysfs.glob("bus/pci/devices/*"))
        if _read(each / "vendor") == _NVIDIA and _read(each / "class").startswith(_DISPLAY)
    ]


def _node_of(device: Path, sysfs: Path) -> int | None:
    """A virtio or USB device has the node of the PCI device above it. The kernel's -1 is None."""
    device = device.resolve()
    for each in (device, *device.parents):
        if each.is_relative_to(sysfs.resolve()) and (text := _read(each / "numa_node")):
            return int(text) if text.isdigit() else None
    return None


def _cores(text: str) -> set[int]:
    """From a list such as 0-3,8."""
    ranges = [each.split("-") for each in text.split(",") if each]
    return {core for ends in ranges for core in range(int(ends[0]), int(ends[-1]) + 1)}
