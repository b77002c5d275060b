"""With --gro, the kernel's bundles are cut back into just the datagrams that were sent."""

import socket
from contextlib import closing

import numpy as np
import pytest

from ipcpipe_services.net.address import Address
from ipcpipe_services.net.bundles import BundleReceiver
from ipcpipe_services.net.packets import Landing
from ipcpipe_services.net.transmitter import UDP_SEGMENT


def send_some(rng, sender):
    """Bundles, some alike and some with a short last datagram, and single datagrams."""
    sent = []
    size, count = int(rng.choice([1, 40, 44, 300])), int(rng.integers(1, 12))
    length = max(0, size * count - int(rng.choice([0, 0, 1, size])))
    for _ in range(rng.integers(1, 4)):
        data = rng.bytes(length)
        sender.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, size)
        sender.send(data)
        sent += [data[at : at + size] for at in range(0, length, size)] or [b""]
    return sent


@pytest.mark.parametrize("seed", range(5))
def test_any_mix_of_bundles_and_landings(seed):
    rng, landed = np.random.default_rng(seed), 0
    with (
        closing(BundleReceiver(Address.parse("udp://127.0.0.1:0"), 200_000)) as receiver,
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender,
    ):
        sender.connect(("127.0.0.1", receiver.port))
        for _ in range(60):
            sent, received = [each for _ in range(4) for each in send_some(rng, sender)], []
            while len(received) < len(sent):
                assert receiver.wait(30)
                landing = Landing(8, np.zeros((rng.integers(1, 30), 32), np.uint8))
                batch = receiver.receive(landing if rng.random() < 0.7 else None)
                if batch.landing is not None:
                    landed += 1
                    assert landing.payloads[0].tobytes() == sent[len(received)][8:40]
                received += map(batch.packet, range(len(batch.lengths)))
            assert received == sent
        assert receiver.receive(None) is None
    assert landed
