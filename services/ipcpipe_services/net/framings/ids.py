"""Lists of numbers as users write them in a setting, where a comma is taken: 0-3+8+0x10."""

import re

MAX_INPUTS = 1024
BY_SOCKET = "sockets"
_NUMBER = "(0x[0-9a-f]{1,15}|[0-9]{1,18})"


def parse_ids(text: str, what: str, limit: int = 2**62) -> list[int]:
    """In the order given. Raises ValueError."""
    ids: list[int] = []
    for item in text.lower().split("+"):
        if not (found := re.fullmatch(f"{_NUMBER}(?:-{_NUMBER})?", item.strip())):
            raise ValueError(f"{what} must be numbers or ranges, such as 0-3+8, not {text!r}")
        first, last = (
            int(each, 16 if "x" in each else 10) for each in (found[1], found[2] or found[1])
        )
        if max(first, last) >= limit:
            raise ValueError(f"{what} must be from 0 to {limit - 1:#x}")
        if len(ids) + abs(last - first) >= MAX_INPUTS:
            raise ValueError(f"{what} may list up to {MAX_INPUTS:,}")
        ids += range(first, last + 1) if first <= last else range(first, last - 1, -1)
    if len(set(ids)) < len(ids):
        raise ValueError(f"{what} lists one twice")
    return ids
