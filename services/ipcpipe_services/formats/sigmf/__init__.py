"""SigMF: a dataset of samples, and a JSON file that describes it."""

from pathlib import Path

from ...options import Options, SampleOptions
from ...source import Source
from ...stopping import Stop
from ..base import Format
from ..recording import agreeing_with


class Sigmf(Format):
    suffixes = (".sigmf-meta", ".sigmf-data")

    def recognise(self, head: bytes, path: Path | None) -> str | None:
        # A dataset may start with any bytes at all: the file beside it says what they are.
        return "a SigMF recording" if path and path.suffix.lower() in self.suffixes else None

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        from .reading import SigmfRecording

        return agreeing_with(options.take(SampleOptions), SigmfRecording(path))
