"""What `--source` can name, and filling a ring from it."""

import pkgutil
from contextlib import ExitStack, closing
from pathlib import Path

from .. import formats
from ..options import Options
from ..outcome import BadUsage, Failure
from ..source import Source
from ..stopping import Stop
from .generator import Generator, names_a_generator
from .overrides import Overridden, Overrides
from .pipe import Pipe
from .sequence import names_several, open_sequence
from .signals import Pattern, Tone

_SIGNALS = {"tone": Tone, "pattern": Pattern}
_SCHEMES = {
    "udp": "ipcpipe_services.net.opening:open_sockets",
    "zmq": f"{__name__}.gnuradio:open_sink",
    "rtl_tcp": f"{__name__}.rtl_tcp:RtlTcp",
}


def open_source(spec: str, options: Options, stop: Stop | None = None) -> Source:
    """Raises InterruptedError if it is stopped before it knows what its samples are."""
    overrides = options.take(Overrides)
    with ExitStack() as undo:
        source = undo.enter_context(closing(_open(spec, options, stop or Stop())))
        options.refuse_the_rest("standard input" if spec == "-" else spec)
        undo.pop_all()
    return source if overrides == Overrides() else Overridden(source, overrides)


def is_live(spec: str) -> bool:
    """Whether it goes on without us, so that a restart repeats nothing."""
    return "://" in spec or spec in _SIGNALS


def _open(spec: str, options: Options, stop: Stop) -> Source:
    if "://" in spec:
        return _open_address(spec, options, stop)
    if spec in _SIGNALS:
        return _SIGNALS[spec](options)
    if names_a_generator(spec):
        return Generator(spec, options, stop)
    try:
        return _open_path(spec, options, stop)
    except InterruptedError:
        raise
    except OSError as error:
        raise Failure(f"cannot read {error.filename or spec}: {error.strerror}.") from None


def _open_address(spec: str, options: Options, stop: Stop) -> Source:
    place = _SCHEMES.get(spec.partition("://")[0].lower())
    if place is None:
        known = " or ".join(f"{scheme}://HOST:PORT" for scheme in _SCHEMES)
        raise BadUsage(
            f"{spec!r} is not an address that a source can have. Write it as {known}. Only "
            "`produce` takes ring://HOST:PORT, from `ipcpipe serve`."
        )
    source: Source = pkgutil.resolve_name(place)(spec, options, stop)
    return source


def _open_path(spec: str, options: Options, stop: Stop) -> Source:
    if spec == "-":
        return Pipe("standard input", None, options)
    path = Path(spec)
    if not path.exists() and names_several(spec):
        return open_sequence(spec, options, stop)
    if not path.exists() or path.is_dir():
        raise Failure(
            f"{spec} is not a file. Give --source a file, tone, pattern, -, udp://HOST:PORT or "
            "module:generator."
        )
    return formats.open_file(path, options, stop) if path.is_file() else Pipe(spec, path, options)
