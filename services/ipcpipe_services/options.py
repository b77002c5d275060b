"""The options that the user gave a source. Each is taken by what obeys it, or else refused."""

import math
import re
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

from .outcome import BadUsage
from .samples import SampleFormat, StreamInfo, any_format_of
from .terminal import log

_Group = TypeVar("_Group")

# These change no sample, and one set of them may serve several sources, so they only warn.
_TUNING = (
    "flush_after",
    "idle_timeout",
    "connect_timeout",
    "reorder_window",
    "socket_bytes",
    "gro",
    "cpus",
)
# NumPy would take more, but its u8 and float are not what ffmpeg and GNU Radio mean by them.
_DTYPE = re.compile(
    r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)"
    r"|[<>]?([ui][124]|f[248]|c8|c16)|[<>][ui]8"
)
_MAX_AXES = 8
_MAX_FRAME_VALUES = 1 << 32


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
            if name == "when_full":
                _check_when_full(source, self._given[name])
            elif name in _TUNING:
                log.warning("%s has no effect on %s", flag, source)
            else:
                raise BadUsage(f"{source} has no use for {flag}. Leave it out.")
            self._taken.add(name)


def _check_when_full(source: str, asked: str) -> None:
    """For a source that has no choice: packets cannot wait, and the others always do."""
    if "://" in source and asked == "wait":
        raise BadUsage(f"{source} cannot make its sender wait. Leave out --when-full.")
    if "://" not in source and asked == "drop":
        raise BadUsage(f"{source} loses nothing by waiting for readers. Leave out --when-full.")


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


@dataclass(frozen=True)
class WhenFullOptions:
    """For a source that can either wait for a full ring or drop what does not fit."""

    when_full: str | None = None


@dataclass(frozen=True)
class _FrameOptions:
    shape: str | None = None
    dtype: str | None = None


def stated_frames(options: Options) -> StreamInfo | None:
    """What `--shape` and `--dtype` say of bare bytes, or None if neither was given."""
    frames = options.take(_FrameOptions)
    if frames == _FrameOptions():
        return None
    stated = options.take(SampleOptions)
    datatype = stated.datatype
    if frames.dtype is not None:
        if datatype is not None:
            raise BadUsage("--dtype and --format both say what the numbers are. Give only one.")
        datatype = _parse_dtype(frames.dtype)
    if datatype is None:
        raise BadUsage("--shape needs the type of a frame's numbers. Give --dtype, such as uint8.")
    if frames.shape is None:
        return StreamInfo(datatype, stated.channels or 1, stated.sample_rate)
    if stated.channels is not None:
        raise BadUsage("--shape and --channels both say what a row holds. Give only one.")
    shape = _parse_shape(frames.shape)
    frame = shape if len(shape) > 1 else None
    return StreamInfo(datatype, math.prod(shape), stated.sample_rate, frame=frame)


def _parse_dtype(text: str) -> SampleFormat:
    if not _DTYPE.fullmatch(name := text.strip().lower()):
        raise BadUsage(
            f"--dtype {text!r} is not a type with its width in bits. Use one such as uint8, "
            "int16, float32 or complex64, or '>u2' for big-endian uint16."
        )
    return any_format_of(np.dtype(name))


def _parse_shape(text: str) -> tuple[int, ...]:
    words = [word.strip() for word in re.split("[,x]", text.lower().strip("()[], "))]
    if len(words) <= _MAX_AXES and all(re.fullmatch("[0-9]{1,10}", word) for word in words):
        shape = tuple(map(int, words))
        if 0 < math.prod(shape) <= _MAX_FRAME_VALUES:
            return shape
    raise BadUsage(
        f"--shape {text!r} is not a frame of up to {_MAX_AXES} axes and {_MAX_FRAME_VALUES:,} "
        "numbers. Write it like 480,640,3: height, width, colours."
    )
