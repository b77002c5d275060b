"""Whether every sender has said that it has stopped."""

import time

import numpy as np
from numpy.typing import NDArray

from ...terminal import log
from .grid import Numbers

_STRAGGLER_SECONDS = 1.0  # Data that follows its sender's stop this soon was only overtaken by it.


class Endings:
    """A stop names no input, so each input goes by the address that its data last came from."""

    def __init__(self, sockets: int, inputs: int) -> None:
        self._senders = np.zeros((sockets, inputs), np.uint64)  # 0 until one is heard.
        self._stopped: dict[int, float] = {}
        self.have_all_stopped = False

    def note_data(self, socket: int, inputs: Numbers, senders: NDArray[np.uint64]) -> None:
        self._senders[socket][inputs] = senders
        if self._stopped:
            long_ago = time.monotonic() - _STRAGGLER_SECONDS
            for sender in np.unique(senders).tolist():
                if self._stopped.get(sender, long_ago) < long_ago:
                    del self._stopped[sender]
            self._look()

    def note_stop(self, sender: int) -> None:
        if (self._senders == sender).any() and sender not in self._stopped:
            self._stopped[sender] = time.monotonic()
            self._look()
            if not self.have_all_stopped and len(self._stopped).bit_count() == 1:
                log.info("senders that have stopped: %d. Others go on", len(self._stopped))

    def _look(self) -> None:
        present = set(np.unique(self._senders).tolist()) - {0}
        self._stopped = {key: when for key, when in self._stopped.items() if key in present}
        are_all_heard = bool(self._senders.any(axis=0).all())
        self.have_all_stopped = are_all_heard and len(self._stopped) == len(present)
