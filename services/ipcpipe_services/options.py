"""The options that the user gave a source. Each is taken by what obeys it, or else refused."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

from .outcome import BadUsage
from .samples import SampleFormat
from .terminal import log

_Group = TypeVar("_Group")

# These change no sample, and one set of them may serve several sources, so they only warn.
_TUNING = ("flush_after", "idle_timeout", "reorder_window", "socket_bytes", "gro")


class Options:
    def __init__(self, **given: Any) -> None:
        """None stands for an option that was left out."""
        self._given = {name: value for name, value in given.items() if value is not None}
        self._taken: set[str] = set()

    def take(self, group: type[_Group]) -> _Group:
        """Fill in a dataclass whose fields are named after options, and hold their defaults."""
        names = {field.name for field in fields(group)}  # type: ignore[arg-type]
        self._taken |= names
        return group(**{name: self._given[name] for name in names & self._given.keys()})

    def refuse_the_rest(self, source: str) -> None:
        for name in [name for name in self._given if name not in self._taken]:
            flag = f"--{name.replace('_', '-')}"
            if name not in _TUNING:
                raise BadUsage(f"{source} has no use for {flag}. Leave it out.")
            log.warning("%s has no effect on %s", flag, source)
            self._taken.add(name)


@dataclass(frozen=True)
class SampleOptions:
    """What the user says that the samples are."""

    format: str | None = None
    channels: int | None = None
    sample_rate: float | None = None

    @property
    def datatype(self) -> SampleFormat | None:
        try:
            return None if self.format is None else SampleFormat.parse(self.format)
        except ValueError as error:
            raise BadUsage(f"--format {error}") from None


@dataclass(frozen=True)
class FlushOptions:
    """For a source that may be slow: how long a row waits for its block to fill."""

    flush_after: float = 0.1
