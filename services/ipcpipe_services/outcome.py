"""How a command ends."""

from dataclasses import dataclass, field
from typing import Any

from rich.console import RenderableType

import ipcpipe

from .shortages import explain_shortage

Summary = dict[str, Any]


class Failure(Exception):
    """The command could not do its job. The message names the cause and the remedy."""

    exit_status = 1
    is_told = False


class BadUsage(Failure):
    """The command line itself is wrong."""

    exit_status = 2


class Final(Failure):
    """A restart would hide it, or meet it again."""


def describe(error: Exception) -> str:
    """Our own errors speak for themselves. Others, CuPy's among them, need their type."""
    if isinstance(error, ipcpipe.RingError):
        return str(error)
    if shortage := explain_shortage(error):
        return shortage
    if isinstance(error, Failure):
        return str(error)
    return f"{type(error).__name__}: {' '.join(str(error).split())[:1000]}"


@dataclass
class Outcome:
    """A summary is worth printing even when the run failed part of the way."""

    summary: Summary = field(default_factory=dict)
    failure: Exception | None = None
    view: RenderableType | None = None  # For a person, in place of the summary's plain table.


def reader_summary(device: str | None, totals: ipcpipe.Totals, seconds: float) -> Summary:
    return totals_summary(device, totals, seconds) | {"skipped_blocks": totals.skipped_blocks}


def totals_summary(device: str | None, totals: ipcpipe.Totals, seconds: float) -> Summary:
    return {
        "device": device,
        "blocks": totals.blocks,
        "rows": totals.rows,
        "bytes": totals.bytes,
        "seconds": seconds,
        "missing_rows": totals.missing_rows,
        "dropped_rows": totals.dropped_rows,
    }
