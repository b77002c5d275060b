"""Where every packet went."""

from dataclasses import dataclass


@dataclass
class PacketCounters:
    """Each of `packets` is in a published block, or is late, duplicate, bad or overrun."""

    packets: int = 0
    missing_packets: int = 0
    late_packets: int = 0
    duplicate_packets: int = 0
    bad_packets: int = 0
    overrun_packets: int = 0
    kernel_drops: int = 0
    control_packets: int = 0
    sender_restarts: int = 0
    other_packets: int = 0  # Of streams that the user did not choose. Not among `packets`.
