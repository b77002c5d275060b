"""What fills a ring."""

import os
import sys
from pathlib import Path

from ..outcome import BadUsage, Failure
from ..packets.capture import is_capture
from ..stopping import Stop
from .base import PACKED_CI12, Source, SourceOptions
from .files import open_file, raw_info
from .packets import Capture, Udp
from .pipe import Pipe
from .signals import Pattern, Tone


def open_source(spec: str, options: SourceOptions, stop: Stop | None = None) -> Source:
    """Raises InterruptedError if it is stopped before it knows what its samples are."""
    if "://" in spec:
        return Udp(spec, options, stop or Stop())
    if spec in ("tone", "pattern"):
        _refuse_packet_options(options)
        return Tone(options) if spec == "tone" else Pattern(options)
    if spec == "-":
        _refuse_packet_options(options)
        info = raw_info("standard input", options, None)
        if sys.stdin is None:
            raise Failure("standard input is closed. Pipe the samples in, or name a file.")
        return Pipe(os.dup(sys.stdin.fileno()), info, options.flush_after)
    path = Path(spec)
    try:
        if not path.exists() or path.is_dir():
            raise Failure(
                f"{spec} is not a file. Give --source a file, tone, pattern, - or udp://HOST:PORT."
            )
        if path.is_file() and is_capture(path):
            return Capture(path, options, stop or Stop())
        if path.suffix.lower() in (".pcap", ".pcapng"):
            raise Failure(
                f"{spec} does not start as a capture does. If it is compressed, unpack it."
            )
        _refuse_packet_options(options)
        return open_file(path, options)
    except InterruptedError:
        raise
    except OSError as error:
        raise Failure(f"cannot read {error.filename or spec}: {error.strerror}.") from None


def _refuse_packet_options(options: SourceOptions) -> None:
    if options.format == PACKED_CI12:
        raise BadUsage("ci12 is not a SigMF datatype, and goes only with --framing vita49.")
    if (options.framing, options.idle_timeout, options.port) != (None, None, None):
        raise BadUsage("--framing, --idle-timeout and --port are only for UDP and capture files.")
