"""A user's function that is given the Reader, and has a loop of its own."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ipcpipe

from ..data_output import is_reader_leaving
from ..engine.plan import WholeStream
from ..outcome import Failure
from ..user_code import blame


class ReaderFunction(WholeStream):
    def __init__(self, name: str, function: Callable[..., Any], settings: dict[str, Any]) -> None:
        self._who, self._function, self._settings = f"stage {name}", function, settings
        self._returned: Any = None

    def run(self) -> None:
        try:
            with suppress(ipcpipe.EndOfStream):
                self._returned = self._function(self.reader, **self._settings)
        except SystemExit as request:
            if request.code:
                raise blame(self._who, request) from None
        except ipcpipe.RingError:
            raise
        except Exception as error:
            if not is_reader_leaving(error):
                failure = blame(self._who, error, with_traceback=False)
                if "'Reader'" in str(error):
                    failure = Failure(f"{failure}. To have it called with each array, give --to.")
                raise failure from error

    def finish(self) -> Any:
        return self._returned
