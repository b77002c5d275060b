"""The half of the VITA-49 framing that `send` uses: DIFI's data packets, and no context."""

import math
import time

import numpy as np

from ...outcome import BadUsage, Failure
from ...samples import StreamInfo
from ..packets import Bytes, field
from .packing import Job, Packer, PackerWithIds, Packing
from .vita49_layout import DIFI_OUI


class _Streams(PackerWithIds):
    def label(self, index: int) -> str:
        return f"{self.ids[index]:#x}"


class Vita49Sending(Packing):
    header_bytes = 28
    sends_time = True

    def __init__(self, stream: int) -> None:
        self._stream, self._sending_rate = stream, 1.0
        self._sending_from = (0, 0.0)  # A second, and samples after it.

    def packer(self, job: Job) -> Packer:
        return _Streams(self, job, self.inputs or [self._stream], (4, np.dtype(">u4")))

    def payload_unit(self, info: StreamInfo) -> int:
        if not info.sample_rate:
            raise BadUsage("vita49 packets carry timestamps, so give --sample-rate.")
        return math.lcm(info.row_bytes, 4)

    def start_sending(self, info: StreamInfo, time_ns: int | None) -> None:
        """Samples with no time are stamped by the clock, as a digitiser would stamp them."""
        second, rest = (int(time.time()), 0) if time_ns is None else divmod(time_ns, 10**9)
        if not 0 <= second < 2**32:
            raise Failure("vita49 holds times from 1970 to 2106. Give such a --start-time.")
        self._sending_rate = info.sample_rate or 1.0
        self._sending_from = (second, rest * self._sending_rate / 1e9)

    def write_headers(self, packets: Bytes, first: int, rows_per_packet: int) -> None:
        numbers, (second, lead) = first + np.arange(len(packets)), self._sending_from
        seconds, samples = np.divmod(numbers * rows_per_packet + lead, self._sending_rate)
        field(packets, 0, ">u4")[:] = 0x18E00000 | numbers % 16 << 16 | packets.shape[1] // 4
        field(packets, 8, ">u4")[:] = DIFI_OUI
        field(packets, 16, ">u4")[:] = second + seconds
        field(packets, 20, ">u8")[:] = np.rint(samples / self._sending_rate * 1e12)
