"""The test pattern: a stream of bytes in which any stale, torn or misplaced word shows.

Little-endian 64-bit word `i` of the stream is `(i + 1) * STEP`, modulo 2**64.
"""

import numpy as np
from numpy.typing import NDArray

STEP = 0x9E3779B97F4A7C15
_CHUNK_WORDS = 1 << 15  # Small enough to stay in cache.
_FIRST_WORDS = np.arange(1, _CHUNK_WORDS + 1, dtype="<u8") * np.uint64(STEP)


def fill(out: NDArray[np.uint8], position: int) -> None:
    """Write the stream's bytes from `position` on."""
    lead = min(-position % 8, len(out))
    whole = (len(out) - lead) // 8 * 8
    out[:lead] = _odd_bytes(position, lead)
    words, first = out[lead : lead + whole].view("<u8"), (position + lead) // 8
    for start in range(0, len(words), _CHUNK_WORDS):
        chunk = words[start : start + _CHUNK_WORDS]
        np.add(_FIRST_WORDS[: len(chunk)], np.uint64((first + start) * STEP % 2**64), out=chunk)
    out[lead + whole :] = _odd_bytes(position + lead + whole, len(out) - lead - whole)


def _odd_bytes(position: int, count: int) -> list[int]:
    word = (position // 8 + 1) * STEP % 2**64
    return list(word.to_bytes(8, "little")[position % 8 :][:count])
