"""A user's own stage: `module:callable`."""

import importlib
import os
import sys
import traceback
from contextlib import suppress
from operator import attrgetter

import ipcpipe

from ..data_output import is_reader_leaving
from ..outcome import BadUsage, Failure
from .base import Stage


class Custom(Stage):
    def __init__(self, spec: str) -> None:
        super().__init__()
        self._spec = spec
        module_name, _, attribute = spec.partition(":")
        if os.getcwd() not in sys.path:  # As `python -m ipcpipe` has it.
            sys.path.insert(0, os.getcwd())
        try:
            self._function = attrgetter(attribute)(importlib.import_module(module_name))
        except Exception as error:
            raise BadUsage(
                f"cannot load stage {spec}: {type(error).__name__}: {error}. Name a module in "
                "this folder or on PYTHONPATH, without .py, and a function in it."
            ) from None
        if not callable(self._function):
            raise BadUsage(f"stage {spec} is not callable. Name a function that takes a Reader.")

    def run(self, reader: ipcpipe.Reader) -> None:
        try:
            with suppress(ipcpipe.EndOfStream):
                result = self._function(reader)
                if isinstance(result, dict):
                    self.summary = result
        except SystemExit as request:
            if request.code:
                raise Failure(f"stage {self._spec} exited with {request.code!r}") from None
        except ipcpipe.RingError:
            raise
        except Exception as error:
            if is_reader_leaving(error):
                return
            frames = traceback.extract_tb(error.__traceback__)
            place = frames[min(1, len(frames) - 1)]
            place = [frame for frame in frames if frame.filename == place.filename][-1]
            raise Failure(
                f"stage {self._spec} raised {type(error).__name__}: {error} "
                f"({place.filename}, line {place.lineno})"
            ) from error
