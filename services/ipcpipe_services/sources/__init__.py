"""What fills a ring."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from ..outcome import BadUsage, Failure
from ..samples import SampleFormat, StreamInfo
from .base import Source, SourceOptions
from .pipe import Pipe
from .recording import Recording, Span, whole_rows
from .sigmf import SigmfRecording
from .signals import Pattern, Tone

_RAW_FORMATS = {
    ".cu8": "cu8",
    ".cs8": "ci8",
    ".cs16": "ci16_le",
    ".cfile": "cf32_le",
    ".cf32": "cf32_le",
}


def open_source(spec: str, options: SourceOptions) -> Source:
    if spec == "tone":
        return Tone(options)
    if spec == "pattern":
        return Pattern(options)
    if spec == "-":
        info = _raw_info("standard input", options, None)
        if sys.stdin is None:
            raise Failure("standard input is closed. Pipe the samples in, or name a file.")
        return Pipe(os.dup(sys.stdin.fileno()), info, options.flush_after)
    path = Path(spec)
    try:
        if not path.exists() or path.is_dir():
            raise Failure(f"{spec} is not a file. Give --source a file, tone, pattern or -.")
        return _open_file(path, options)
    except OSError as error:
        raise Failure(f"cannot read {error.filename or spec}: {error.strerror}.") from None


def _open_file(path: Path, options: SourceOptions) -> Source:
    suffix = path.suffix.lower()
    if suffix in (".sigmf-meta", ".sigmf-data"):
        return _agreeing_with(options, SigmfRecording(path))
    info = _raw_info(str(path), options, _RAW_FORMATS.get(suffix))
    if not path.is_file():
        return Pipe(os.open(path, os.O_RDONLY | os.O_NONBLOCK), info, options.flush_after)
    return Recording(path, info, [Span(0, whole_rows(path, path.stat().st_size, info))])


def _raw_info(what: str, options: SourceOptions, implied: str | None) -> StreamInfo:
    if options.format is None and implied is None:
        raise BadUsage(
            f"nothing says what the samples in {what} are. Give --format, such as cu8, ci16_le "
            "or cf32_le."
        )
    sample_format = options.format or SampleFormat.parse(implied)
    return StreamInfo(sample_format, options.channels or 1, options.sample_rate)


def _agreeing_with(options: SourceOptions, recording: Recording) -> Recording:
    info = recording.info
    if options.format not in (None, info.format) or options.channels not in (None, info.channels):
        recording.close()
        raise BadUsage(
            f"{recording.path} says that it holds {info.channels} x {info.format.name}. Leave "
            "out --format and --channels."
        )
    recording.info = replace(info, sample_rate=options.sample_rate or info.sample_rate)
    return recording
