"""What each end of a bridge is asked to do."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ...outcome import BadUsage

DEFAULT_RESUME_SECONDS, MOST_RESUME_SECONDS = 30.0, 86400.0
MOST_BATCH = 256
MOST_SUBSCRIBERS = 32
MOST_GROUP_CHARACTERS = 64


@dataclass(frozen=True)
class ServeRequest:
    ring: str
    address: str
    keys: Path | None = None
    trusted_network: bool = False
    resume_seconds: float = DEFAULT_RESUME_SECONDS
    reconnect: bool | Literal["on_crash"] = False
    batch: int = MOST_BATCH
    hosts: dict[str, bool] = field(default_factory=dict)  # A pipeline's, and whether each is lossy.

    def __post_init__(self) -> None:
        check_resume_seconds(self.resume_seconds)


@dataclass(frozen=True)
class SubscribeOptions:
    keys: Path | None = None
    lossy: bool = False
    group: str | None = None
    resume_seconds: float | None = None  # By default, the server's.
    connect_timeout: float = 30.0
    when_full: str = "wait"
    as_host: str | None = None  # This host's name in a pipeline file.
    comes_back_here: bool = False  # Whether the stream starts on this host too.

    def __post_init__(self) -> None:
        if self.resume_seconds is not None:
            check_resume_seconds(self.resume_seconds)
        if self.when_full == "drop":
            raise BadUsage(
                "a far ring's blocks are dropped where they start. Give --lossy instead."
            )
        if self.group is not None and self.lossy:
            raise BadUsage("a group gets every block, and --lossy does not. Leave one out.")
        if self.group is not None and not is_a_group_name(self.group):
            raise BadUsage(f"--group takes 1 to {MOST_GROUP_CHARACTERS} printable characters.")


def is_a_group_name(text: str) -> bool:
    return 0 < len(text) <= MOST_GROUP_CHARACTERS and text.isprintable()


def check_resume_seconds(seconds: float) -> None:
    if not 0 < seconds <= MOST_RESUME_SECONDS:
        raise BadUsage(f"--resume-seconds must be above 0, and at most {MOST_RESUME_SECONDS:g}.")


def seat_of_host(host: str) -> str:
    """The group that keeps a pipeline's host its place, and the start of its reader's label."""
    return f"host {host}"
