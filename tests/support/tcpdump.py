"""Real tcpdump, watching real sockets, in a network namespace that ends with this program.

    unshare --net python tcpdump.py FOLDER

Each packet passes a bridge and both ends of a veth pair, so `-i any` sees it three times. On the
"cut" path the kernel cuts bursts up after the bridge. On the "whole" path it never does.
"""

import itertools
import random
import socket
import struct
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

_PATHS = ("whole", "cut")
VIEWS = {
    "any": ["-i", "any", "-y", "LINUX_SLL"],
    "any2": ["-i", "any", "-y", "LINUX_SLL2"],
    **{path: ["-i", f"{path}-far"] for path in _PATHS},
}
_UDP_SEGMENT = 103
_BURSTS = (1, 8, 3, 1, 6, 2)  # Packets in each.
_LAST = b"the last packet of all"


class Stream(NamedTuple):
    version: int
    path: str
    way: str
    framing: str
    content: str

    @property
    def receiver(self):
        return _address(self.version, self.path, 10 + STREAMS.index(self))

    @property
    def payloads(self):
        size, rng = 3200 if self.way == "fragments" else 200, random.Random(self.receiver)
        make = rng.randbytes if self.content == "noise" else bytes
        return [make(size) for _ in range(sum(_BURSTS))]


STREAMS = [
    Stream(version, path, way, framing, content)
    for version, (path, way), framing, content in itertools.product(
        (4, 6),
        [("whole", "plain"), ("whole", "fragments"), ("whole", "bursts"), ("cut", "bursts")],
        ("raw", "gnuradio"),
        ("noise", "silence"),
    )
]


def _address(version, path, host):
    net = _PATHS.index(path)
    return f"192.168.{net}.{host}" if version == 4 else f"fd00:{net}::{host}"


def _lay(path):
    far = f"02:00:00:00:00:0{1 + _PATHS.index(path)}"
    limit = "gso_max_segs 1" if path == "cut" else ""
    lines = f"""link add name {path} type bridge
        link add name {path}-near type veth peer name {path}-far address {far}
        link set {path}-near master {path} up
        link set {path}-near up {limit}
        link set {path}-far up
        link set {path} up
        address add {_address(4, path, 1)}/24 dev {path}
        address add {_address(6, path, 1)}/64 dev {path} nodad
    """.rstrip()
    for receiver in [_address(4, path, 2), *(s.receiver for s in STREAMS if s.path == path)]:
        lines += f"\nneighbour add {receiver} lladdr {far} dev {path}"
    subprocess.run(["ip", "-batch", "-"], input=lines, text=True, check=True)
    while "forwarding" not in subprocess.getoutput(f"bridge link show dev {path}-near"):
        time.sleep(0.01)
    while "state UP" not in subprocess.getoutput(f"ip link show dev {path}"):
        time.sleep(0.01)


def _send(stream):
    packets = stream.payloads
    if stream.framing == "gnuradio":
        packets = [struct.pack("<Q", n) + each for n, each in enumerate(packets, start=1)]
    family = socket.AF_INET if stream.version == 4 else socket.AF_INET6
    with socket.socket(family, socket.SOCK_DGRAM) as sender:
        sender.connect((stream.receiver, 5000))
        if stream.way == "bursts":
            sender.setsockopt(socket.IPPROTO_UDP, _UDP_SEGMENT, len(packets[0]))
            left = iter(packets)
            packets = [b"".join(itertools.islice(left, count)) for count in _BURSTS]
        for packet in packets:
            sender.send(packet)


def main(folder):
    for path in _PATHS:
        _lay(path)
    files = [folder / f"{view}.pcap" for view in VIEWS]
    with ExitStack() as running:
        for file, view in zip(files, VIEWS.values(), strict=True):
            line = ["tcpdump", *view, "-Z", "root", "-B", "16384", "-U", "-w", file]
            tcpdump = running.enter_context(subprocess.Popen(line, stderr=subprocess.PIPE))
            running.callback(tcpdump.terminate)
            if not any(b"listening on" in said for said in tcpdump.stderr):
                sys.exit(f"{line} did not start")
        for stream in STREAMS:
            _send(stream)
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for path in _PATHS:
                sender.sendto(_LAST, (_address(4, path, 2), 9))
        while not all(_LAST in file.read_bytes() for file in files):
            time.sleep(0.05)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
