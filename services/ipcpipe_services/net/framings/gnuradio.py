"""GNU Radio's UDP sink, with its "sequence number" header."""

import numpy as np

from ..packets import Packets
from .base import Headers
from .counter import Counter


class GnuRadio(Counter):
    first_counter = 1
    end_markers = 3

    def __init__(self) -> None:
        super().__init__(header=8, offset=0, type="u64le")
        self._empty_run: int | None = None  # Until there is data, they end an earlier stream.

    def read(self, packets: Packets) -> Headers:
        headers = super().read(packets)
        if packets.lengths.all():
            self._empty_run = 0
        else:
            headers.control = packets.lengths == 0
            if len(filled := np.flatnonzero(packets.lengths)):
                self._empty_run = len(packets) - 1 - int(filled[-1])
            elif self._empty_run is not None:
                self._empty_run += len(packets)
        self.has_ended = (self._empty_run or 0) >= self.end_markers
        return headers
