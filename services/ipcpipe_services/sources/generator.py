"""A source of the user's own: `module:generator`, which yields arrays."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import ipcpipe

from .. import user_code
from ..options import Options, SampleOptions
from ..outcome import BadUsage, Failure
from ..samples import SampleFormat, StreamInfo, any_format_of
from ..source import Output, Rows, Source
from ..stopping import Stop

_SPEC = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


@dataclass(frozen=True)
class _Settings:
    set: dict[str, Any] = field(default_factory=dict)


def names_a_generator(spec: str) -> bool:
    return _SPEC.fullmatch(spec) is not None and not os.path.lexists(spec)


def load_generator(spec: str, options: Options) -> Callable[[], Any]:
    """All that can be checked without running it."""
    function, who = user_code.load("source", spec), f"source {spec}"
    parameters = user_code.parameters_of(function, skip=0)
    settings = user_code.bind(who, parameters, options.take(_Settings).set)
    if options.take(SampleOptions).channels is not None:
        raise BadUsage(f"the arrays of {who} have their own shape. Leave out --channels.")
    return lambda: function(**settings)


class Generator(Source):
    """Its first array gives the ring's shape and dtype. Later ones may have any length."""

    default_readers = 1

    def __init__(self, spec: str, options: Options, stop: Stop) -> None:
        self._stop = stop
        self._who, start = f"source {spec}", load_generator(spec, options)
        options.refuse_the_rest(spec)
        try:
            arrays = start()
            self._arrays = iter([arrays] if hasattr(arrays, "__dlpack__") else arrays)
        except (Exception, SystemExit) as error:
            raise user_code.blame(self._who, error) from error
        first = self._first = self._next()
        if first is None and stop.requested:
            raise InterruptedError
        if first is None:
            raise Failure(f"{self._who} yielded no rows, so no ring can be made for it.")
        try:
            ipcpipe.Spec(first.shape, first.dtype)
        except (ValueError, TypeError) as error:
            raise Failure(f"no ring can hold what {self._who} yielded: {error}") from None
        self.block_rows, self.info = len(first), self._describe(first, options.take(SampleOptions))

    def run(self, output: Output) -> None:
        array, self._first = self._first, None
        while array is not None:
            if (array.dtype, array.shape[1:]) != (self.info.dtype, self.info.row_shape):
                raise Failure(
                    f"{self._who} yielded rows of {array.dtype} {array.shape[1:]}, after rows of "
                    f"{self.info.dtype} {self.info.row_shape}. Have it yield one kind."
                )
            for start in range(0, len(array), output.rows):
                if (block := output.claim()) is None:
                    return
                piece = array[start : start + output.rows]
                block[: len(piece)] = piece
                output.publish(len(piece))
            array = None if output.is_finished else self._next()

    def close(self) -> None:
        getattr(self._arrays, "close", lambda: None)()

    def _next(self) -> Rows | None:
        try:
            for each in self._arrays:
                if self._stop.requested:
                    break
                if each is None:
                    continue
                array = np.atleast_1d(
                    each.get()
                    if hasattr(each, "__cuda_array_interface__") and hasattr(each, "get")
                    else each
                )
                if len(array):
                    return array.astype(array.dtype.newbyteorder("="), copy=False)
        except (Exception, SystemExit) as error:
            raise user_code.blame(self._who, error) from error
        return None

    def _describe(self, first: Rows, stated: SampleOptions) -> StreamInfo:
        found, frame = any_format_of(first.dtype), first.shape[1:]
        if stated.datatype not in (None, found):
            pairs = SampleFormat.parse(stated.format)
            if (
                pairs.scalar != first.dtype
                or pairs.scalar.kind == "f"
                or frame[-1:] != (2,)
                or pairs.big_endian
            ):
                raise BadUsage(
                    f"{self._who} yields rows of {first.dtype} {frame}, not {pairs.name}. "
                    "Give --format only to say that a last axis of two integers is I and Q."
                )
            found, frame = pairs, frame[:-1]
        return StreamInfo(found, math.prod(frame), stated.sample_rate, frame=frame)
