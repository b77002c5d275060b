"""Ctrl-C at a chosen place inside the library."""

import itertools
import sys


def interrupt_at(step, call):
    """Raise KeyboardInterrupt at the n-th place where Python could run a signal handler."""
    places = itertools.count()

    def profile(frame, event, _):
        is_ours = frame.f_globals["__name__"].startswith("ipcpipe")
        if frame.f_code.co_name == "<genexpr>":  # Finalising one looks like a call, too.
            return
        if is_ours and event in ("call", "c_return") and next(places) == step:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False
