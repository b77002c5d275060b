"""IPv6, multicast and `?interface=`, in a network namespace of the test's own."""

import json
import os
import shutil
import subprocess
import sys

import pytest

UNSHARE = ["unshare", "--net", "--pid", "--kill-child", *["--map-root-user"] * bool(os.getuid())]

LINKS = """
set -e
ip link set lo up
ip link add near type veth peer name far
ip address add 10.99.0.1/24 dev near
ip address add fd99::1/64 dev near nodad
ip link add other type veth peer name beyond
ip address add 10.98.0.1/24 dev other
ip address add fd98::1/64 dev other nodad
for link in near far other beyond; do ip link set $link up; done
"""

SEND_TO_PRODUCE = """
export IPCPIPE_PRODUCE_FRAMING=gnuradio IPCPIPE_SEND_FRAMING=gnuradio
$PYTHON -m ipcpipe produce $RING --source $URL --format ci8 --device cpu --readers 1 >&2 &
$PYTHON -m ipcpipe consume $RING verify --json &
until $PYTHON -c "import ipcpipe; exit(not ipcpipe.status('$RING').readers)"; do :; done
$PYTHON -m ipcpipe send $URL --source pattern --packets 20 --payload-bytes 4000 >&2
wait
"""

# A datagram goes out by each interface in turn, and each listener says which it hears first.
FIRST_HEARD = """
import json, socket
from ipcpipe_services.net.address import Address

def opened(url, how):
    address = Address.parse(url)
    udp = socket.socket(address.family, socket.SOCK_DGRAM)
    udp.settimeout(30)
    how(address, udp)
    return udp, address.sockaddr

def first_heard(listening, sending):
    listeners = [opened(f"udp://{url}", Address.listen)[0] for url in listening]
    for url in sending:
        udp, to = opened(f"udp://{url}", Address.aim)
        udp.sendto(url.encode(), to)
    return [each.recv(99).decode() for each in listeners]

for group in "239.9.9.9", "[ff15::9]":
    urls = [f"{group}:5000?interface={name}" for name in ("other", "near")]
    print(json.dumps([first_heard(urls, urls), urls]))
for port, (everyone, loopback, near) in enumerate(
    [("0.0.0.0", "127.0.0.1", "10.99.0.1"), ("[::]", "[::1]", "[fd99::1]")], 6000
):
    urls = [f"{loopback}:{port}", f"{near}:{port}"]
    print(json.dumps([first_heard([f"{everyone}:{port}?interface=near"], urls), urls[1:]]))
"""


@pytest.fixture
def in_a_namespace():
    if not shutil.which("ip") or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs ip, and a network namespace")

    def run(script, **variables):
        env = {**os.environ, "PYTHON": sys.executable, **variables}
        command = [*UNSHARE, "bash", "-fc", LINKS + script]
        ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=100)
        assert ended.returncode == 0, ended.stderr
        return [json.loads(line) for line in ended.stdout.splitlines()]

    return run


@pytest.mark.parametrize(
    "url",
    ["[::1]:5000", "[::]:5000", "239.9.9.9:5000?interface=near", "[ff15::9]:5000?interface=near"],
)
def test_ipv6_and_multicast(name, url, in_a_namespace):
    (summary,) = in_a_namespace(SEND_TO_PRODUCE, RING=name, URL=f"udp://{url}")
    assert (summary["bytes"], summary["bad_blocks"]) == (80_000, 0)


def test_a_listener_hears_only_its_own_interface(in_a_namespace):
    heard, wanted = zip(*in_a_namespace('$PYTHON -c "$SCRIPT"', SCRIPT=FIRST_HEARD), strict=True)
    assert (heard, len(heard)) == (wanted, 4)
