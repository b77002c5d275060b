"""Checks on what users pass. Each refuses before anything is made or changed."""

import json
import math
import numbers
import operator
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from .._protocol.layout import MAX_COUNTED_INPUTS

MAX_AXES = 16
MAX_LABEL_CHARACTERS = 100
MAX_MASK_ENTRIES = 1 << 20
_Value = TypeVar("_Value")
_COUNTER_NAME = re.compile(r"[a-z0-9_]{1,32}")
_DEVICE = re.compile(r"auto|cpu|cuda(:[0-9]{1,4})?")


def check_count(what: str, value: Any, low: int = 0, high: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}")
    count = operator.index(value)
    if not low <= count <= high:
        raise ValueError(f"{what} must be from {low:,} to {high:,}, not {count:,}")
    return count


def check_timeout(timeout: Any) -> float | None:
    if timeout is None:
        return None
    if type(timeout) is not float and not isinstance(timeout, numbers.Real):
        raise TypeError(f"timeout must be seconds or None, not {type(timeout).__name__}")
    seconds = float(timeout)
    if not seconds >= 0:
        raise ValueError(f"timeout must be 0 or more, or None to wait for ever, not {timeout}")
    return seconds


def check_seconds(what: str, seconds: Any) -> float:
    if not isinstance(seconds, numbers.Real):
        raise TypeError(f"{what} must be seconds, not {type(seconds).__name__}")
    if not 0 <= float(seconds) < math.inf:
        raise ValueError(f"{what} must be 0 or more seconds, and finite, not {seconds}")
    return float(seconds)


def check_time(time_ns: Any) -> int | None:
    return None if time_ns is None else check_count("time_ns", time_ns, -(2**63))


def check_mask_shape(shape: Any, block_rows: int) -> tuple[int, int] | None:
    if shape is None:
        return None
    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise TypeError("loss_mask_shape must be a pair: (packet times in a block, inputs)")
    times, inputs = (check_count("each axis of loss_mask_shape", axis, 1) for axis in shape)
    if block_rows % times:
        raise ValueError(
            f"a block's {block_rows:,} rows do not divide into {times:,} packet times. Make a "
            "block a whole number of packets long."
        )
    if times * inputs > MAX_MASK_ENTRIES:
        raise ValueError(
            f"a block's loss mask may have {MAX_MASK_ENTRIES:,} entries, not {times * inputs:,}. "
            "Use smaller blocks."
        )
    return times, inputs


def check_shape(shape: Any) -> tuple[int, ...]:
    axes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if not 1 <= len(axes) <= MAX_AXES:
        raise ValueError(f"shape must have 1 to {MAX_AXES} axes, the first counting rows")
    return tuple(check_count("each axis of shape", axis, 1) for axis in axes)


def check_device(device: Any) -> str:
    if not isinstance(device, str):
        raise TypeError(f"device must be a string such as 'cuda:0', not {type(device).__name__}")
    if not _DEVICE.fullmatch(device):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device[:40]!r}")
    return device


def check_label(label: Any) -> str:
    """None stands for the program's name."""
    if label is None:
        name = os.path.basename(sys.argv[0])[:MAX_LABEL_CHARACTERS] if sys.argv else ""
        return name if name.isprintable() and name not in ("", "-", "-c") else "python"
    return check_printable("label", label)


def check_printable(what: str, label: Any) -> str:
    if not isinstance(label, str):
        raise TypeError(f"{what} must be a string, not {type(label).__name__}")
    if not 1 <= len(label) <= MAX_LABEL_CHARACTERS or not label.isprintable():
        raise ValueError(
            f"{what} must be 1 to {MAX_LABEL_CHARACTERS} printable characters, not {label[:120]!r}"
        )
    return label


def check_input_counts(inputs: int, name: str, values: Any) -> tuple[int, ...]:
    counts = tuple(check_count(name, value) for value in values)
    if not inputs:
        raise ValueError(
            f"counter {name} is by input, which needs a ring with a loss_mask_shape of up to "
            f"{MAX_COUNTED_INPUTS:,} inputs"
        )
    if len(counts) != inputs:
        raise ValueError(f"counter {name} has {len(counts)} values, and the ring {inputs} inputs")
    return counts


def check_counters(
    counters: Any, known: dict[str, _Value], limit: int, check: Callable[[str, Any], _Value]
) -> dict[str, _Value]:
    """Returns `known`, updated."""
    if not isinstance(counters, Mapping):
        raise TypeError(f"counters must be a dict, not {type(counters).__name__}")
    merged = dict(known)
    for name, value in counters.items():
        if not isinstance(name, str) or not _COUNTER_NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name a counter. Use up to 32 of a-z, 0-9 and '_'.")
        merged[name] = check(name, value)
    if len(merged) > limit:
        raise ValueError(f"a ring has room for {limit} counters, not {len(merged)}")
    return merged


def encode_metadata(metadata: Any, limit: int) -> bytes:
    if metadata is None:
        return b""
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a dict, not {type(metadata).__name__}")
    if not metadata:
        return b""
    try:
        encoded = json.dumps(
            dict(metadata),
            allow_nan=False,
            ensure_ascii=False,
            separators=(",", ":"),
            default=_plain_number,
        ).encode()
    except TypeError as error:
        raise TypeError(f"metadata must be JSON: {error}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"metadata must be JSON: {error}") from None
    if len(encoded) > limit:
        raise ValueError(
            f"metadata takes {len(encoded):,} bytes as JSON, and the limit is {limit:,}. "
            "Send bulk data as rows."
        )
    return encoded


def decode_metadata(encoded: bytes) -> dict[str, Any]:
    return json.loads(encoded) if encoded else {}


def _plain_number(value: object) -> object:
    if isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.dtype.char != "g":
        return value.item()
    raise TypeError(f"convert the {type(value).__name__} in it to numbers, text, lists or dicts")
