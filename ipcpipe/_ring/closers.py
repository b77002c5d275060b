"""Undoing a half-finished or finished opening, whatever Ctrl-C does meanwhile."""

from collections.abc import Callable
from contextlib import ExitStack


class Closers:
    """Steps that run last first. Each must bear being run again, since an interrupted one is."""

    def __init__(self) -> None:
        self._steps: list[Callable[[], object]] = []

    def add(self, *steps: Callable[[], object]) -> None:
        self._steps += steps

    def run(self) -> None:
        try:
            while self._steps:
                self._steps[-1]()
                self._steps.pop()
        finally:
            with ExitStack() as rest:  # If one fails for good, the others must still run.
                for step in self._steps:
                    rest.callback(step)
                self._steps = []
