"""What fills a ring."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from ..outcome import BadUsage, Failure
from ..samples import SampleFormat, StreamInfo
from .base import Source, SourceOptions
from .files import open_file, raw_info
from .pipe import Pipe
from .recording import Recording, Span, whole_rows
from .sigmf import SigmfRecording
from .signals import Pattern, Tone


def open_source(spec: str, options: SourceOptions) -> Source:
    if spec == "tone":
        return Tone(options)
    if spec == "pattern":
        return Pattern(options)
    if spec == "-":
        info = raw_info("standard input", options, None)
        if sys.stdin is None:
            raise Failure("standard input is closed. Pipe the samples in, or name a file.")
        return Pipe(os.dup(sys.stdin.fileno()), info, options.flush_after)
    path = Path(spec)
    try:
        if not path.exists() or path.is_dir():
            raise Failure(f"{spec} is not a file. Give --source a file, tone, pattern or -.")
        return open_file(path, options)
    except OSError as error:
        raise Failure(f"cannot read {error.filename or spec}: {error.strerror}.") from None
