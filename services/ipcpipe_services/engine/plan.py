"""A stage that has been made, and how it is to be run."""

import numbers
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import ipcpipe

from ..node import Node
from ..outcome import BadUsage, Final, Summary
from ..user_code import blame
from .inlet import Seat
from .results import as_rows


class Function(ipcpipe.Stage):
    """A plain function from one array to another."""

    stateless = True

    def __init__(self, function: Callable[..., Any], settings: dict[str, Any]) -> None:
        self.function, self.settings = function, settings

    def __call__(self, block: ipcpipe.ReadBlock) -> Any:
        return self.function(block.extended, **self.settings)


class WholeStream(ipcpipe.Stage):
    """One that has a loop of its own."""

    def run(self) -> None:
        raise NotImplementedError


class BuiltIn(ipcpipe.Stage):
    """Making one checks all that can be checked, before any seat is taken."""

    catches_up = False  # Whether it takes several blocks as one when it is behind.
    node = Node()

    def __init__(self) -> None:
        self.summary: Summary = {}  # Worth showing even if it fails, or never starts.


class Transform(BuiltIn):
    """One with an output, which its `start` describes. Any other that is built in is a sink."""


class Placed(NamedTuple):
    """Rows of the output that follow on from each other."""

    offset: int  # In the input, of the start of the first one's window.
    array: Any
    metadata: dict[str, Any]  # For each block of them.


class Windowed(Transform):
    """One that makes each row from a window of its input, and may leave windows out.

    Windows start one decimation apart, whatever the blocks are, so a block may have any number of
    results, with gaps between them. It has `results` in the place of `process`.
    """

    overlap = 0  # How many rows a window shares with the next.

    def results(self, block: ipcpipe.ReadBlock, origin: int) -> Iterator[Placed]:
        """`origin` is an offset at which a window starts."""
        raise NotImplementedError


@dataclass(frozen=True)
class Plan:
    name: str  # For messages.
    stage: ipcpipe.Stage
    seat: Seat
    to: str | None = None
    decimation: float | None = None
    slots: int | None = None
    readers: int = 1

    @property
    def keeps_inputs(self) -> bool:
        """Whether the stage promises that each input's results come from that input alone."""
        return self.stage.keeps_inputs

    @contextmanager
    def blaming(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            raise self.blame(error) from error

    def blame(self, error: BaseException) -> Exception:
        if isinstance(error, Exception) and isinstance(self.stage, BuiltIn):
            raise error
        return blame(f"stage {self.name}", error)

    def start(self, reader: ipcpipe.Reader) -> ipcpipe.Spec | None:
        self.stage.reader = reader
        with self.blaming():
            spec = self.stage.start(ipcpipe.Spec(reader.shape, reader.dtype, reader.metadata))
        if not isinstance(spec, ipcpipe.Spec | None):
            raise BadUsage(
                f"the start of stage {self.name} returned {type(spec).__name__}. Return an "
                "ipcpipe.Spec, or None for a sink."
            )
        return spec

    def process(self, block: ipcpipe.ReadBlock, out: ipcpipe.WriteBlock | None) -> None:
        process: Callable[..., object] = self.stage.process
        try:
            returned = process(block, out)
        except (Exception, SystemExit) as error:
            raise self.blame(error) from error
        if out is not None and returned is not None and returned is not out:
            raise Final(  # Or the slot's old rows would go out as its result.
                f"the process of stage {self.name} returned {type(returned).__name__}, which "
                "nothing would publish. Have it fill out.array, and return nothing."
            )

    def result_of(self, function: Function, block: ipcpipe.ReadBlock) -> Any:
        """An array, or None."""
        try:
            returned = function(block)
        except (Exception, SystemExit) as error:
            raise self.blame(error) from error
        if returned is None:
            return None
        with suppress(ValueError, TypeError, BufferError, RuntimeError):
            if (array := as_rows(returned)).dtype.kind not in "OUS":
                return array
        raise Final(
            f"stage {self.name} returned a {type(returned).__name__} that no ring can hold. Have "
            "it return one array of numbers, or None."
        )

    def declared_decimation(self, spec: ipcpipe.Spec | None) -> Fraction | None:
        places = self.decimation, spec and spec.decimation, self.stage.decimation
        given: Any = next((each for each in places if each is not None), None)
        if given is None:
            return None
        if not (isinstance(given, numbers.Real) and 1e-9 <= float(given) <= 1e15):
            raise BadUsage(
                f"the decimation of stage {self.name} is {given!r}. Give the rows that go in for "
                "each that comes out, such as 8 or 0.5."
            )
        return Fraction(float(given)).limit_denominator(10**9 if float(given) < 1 else 10**6)
