"""ZeroMQ allocates each message afresh. Left alone, glibc gives freed megabytes back to the kernel,
and every message then pays for its pages again."""

import ctypes

from .wire import PIECE_BYTES, WINDOW

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3


def keep_freed_messages() -> None:
    set_option = ctypes.CDLL(None).mallopt
    set_option(_MMAP_THRESHOLD, 4 * PIECE_BYTES)
    set_option(_TRIM_THRESHOLD, 2 * WINDOW * PIECE_BYTES)
    set_option(
        _TOP_PAD, WINDOW * PIECE_BYTES
    )  # Or a thread's heap is unmapped whenever it empties.
