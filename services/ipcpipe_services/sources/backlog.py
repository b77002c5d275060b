"""Pieces on their way from the thread that receives them to the one that fills the ring."""

import threading
from collections import deque

from .pieces import Piece

BACKLOG_BYTES = 32 << 20
_PIECE_OVERHEAD_BYTES = 1024  # So that tiny pieces are bounded too.


class Backlog:
    def __init__(self, *, drops: bool) -> None:
        """When it is full, it either `drops` its oldest pieces or makes `put` wait."""
        self._drops = drops
        self._pieces: deque[Piece] = deque()
        self._nbytes = 0
        self._changed = threading.Condition()
        self.is_closed = False

    def put(self, piece: Piece) -> None:
        with self._changed:
            while self._nbytes >= BACKLOG_BYTES and not self.is_closed:
                if self._drops:
                    self._take()
                else:
                    self._changed.wait()
            self._pieces.append(piece)
            self._nbytes += len(piece.data) + _PIECE_OVERHEAD_BYTES
            self._changed.notify_all()

    def get(self, timeout: float) -> Piece | None:
        """None if nothing came in time. Raises EOFError once it is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._pieces or self.is_closed, timeout)
            if self._pieces:
                self._changed.notify_all()
                return self._take()
            if self.is_closed:
                raise EOFError
            return None

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def _take(self) -> Piece:
        piece = self._pieces.popleft()
        self._nbytes -= len(piece.data) + _PIECE_OVERHEAD_BYTES
        return piece
