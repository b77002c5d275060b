"""A name with `{index}` or `{time}` in it, which stands for a sequence of files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..timestamps import format_time

_PLACEHOLDER = re.compile(r"(\{index\}|\{time\})")
_PATTERNS = {"{index}": "[0-9]{6,20}", "{time}": r"[0-9]{8}T[0-9]{6}\.[0-9]{6}Z"}


class Template:
    """Where a name is taken and has no index to move on, `.1`, `.2`... go before its ending."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._parts = _PLACEHOLDER.split(path.name)
        self.has_index, self.has_time = "{index}" in self._parts, "{time}" in self._parts
        self.varies = self.has_index or self.has_time
        ending = "" if _PLACEHOLDER.search(path.suffix) else path.suffix
        self._ending, stem = ending, ""
        for part in _PLACEHOLDER.split(path.name.removesuffix(ending)):
            key = part[1:-1]
            if part not in _PATTERNS:
                stem += re.escape(part)
            else:
                stem += f"(?P={key})" if f"(?P<{key}>" in stem else f"(?P<{key}>{_PATTERNS[part]})"
        repeat = "" if self.has_index else r"(?:\.(?P<repeat>[0-9]{1,20}))?"
        self._pattern = re.compile(stem + repeat + re.escape(ending))

    def fill(self, index: int, time_ns: int | None, repeat: int = 0) -> Path:
        values = {"{index}": f"{index:06d}"}
        if time_ns is not None:  # With no colons, which some file systems and tools forbid.
            values["{time}"] = re.sub("[-:]", "", format_time(time_ns))[:-4] + "Z"
        name = "".join(values.get(part, part) for part in self._parts)
        if repeat:
            name = f"{name.removesuffix(self._ending)}.{repeat}{self._ending}"
        return self.path.with_name(name)

    def matches(self, name: str) -> bool:
        return self._pattern.fullmatch(name) is not None

    def existing(self) -> list[Path]:
        """In the order in which they were recorded."""
        names = filter(self.matches, os.listdir(self.path.parent))
        return [self.path.with_name(name) for name in sorted(names, key=self._order)]

    def index_of(self, path: Path) -> int | None:
        return self._order(path.name)[0] if self.has_index else None

    def next_index(self, taken: Iterable[Path]) -> int:
        return max((self._order(path.name)[0] + 1 for path in taken), default=0)

    def _order(self, name: str) -> tuple[int, str, int]:
        match = self._pattern.fullmatch(name)
        found = match.groupdict() if match else {}
        return int(found.get("index", 0)), found.get("time", ""), int(found.get("repeat") or 0)
