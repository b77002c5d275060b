"""Opening a file of samples, whatever its format."""

import os
from dataclasses import replace
from pathlib import Path

from ..outcome import BadUsage, Failure
from ..samples import SampleFormat, StreamInfo
from .base import Source, SourceOptions
from .dada import open_dada
from .npy import open_npy
from .pipe import Pipe
from .recording import Recording, Span, whole_rows
from .sigmf import SigmfRecording
from .wav import open_wav

_RAW_FORMATS = {
    ".cu8": "cu8",
    ".cs8": "ci8",
    ".cs16": "ci16_le",
    ".cfile": "cf32_le",
    ".cf32": "cf32_le",
}
_OPENERS = {
    ".npy": open_npy,
    ".wav": open_wav,
    ".wave": open_wav,
    ".rf64": open_wav,
    ".dada": open_dada,
}


def open_file(path: Path, options: SourceOptions) -> Source:
    suffix = path.suffix.lower()
    if suffix in (".sigmf-meta", ".sigmf-data"):
        return _agreeing_with(options, SigmfRecording(path))
    if suffix in _OPENERS:
        if not path.is_file():
            raise Failure(
                f"{path} is not a regular file, which {suffix} needs. Save it first, or pipe raw "
                "samples under another name."
            )
        return _agreeing_with(options, _OPENERS[suffix](path, options))
    info = raw_info(str(path), options, _RAW_FORMATS.get(suffix))
    if not path.is_file():
        return Pipe(os.open(path, os.O_RDONLY | os.O_NONBLOCK), info, options.flush_after)
    return Recording(path, info, [Span(0, whole_rows(path, path.stat().st_size, info))])


def raw_info(what: str, options: SourceOptions, implied: str | None) -> StreamInfo:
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
