"""SIGPROC filterbank, the format of pulsar searches: a header, then one spectrum after another."""

from pathlib import Path

from ...options import Options, SampleOptions
from ...samples import StreamInfo
from ...source import Source
from ...stopping import Stop
from ..base import Format
from ..recording import agreeing_with
from ..writing import Encoding
from .header import is_header
from .reading import open_filterbank
from .writing import FilterbankEncoding


class Filterbank(Format):
    suffixes = (".fil",)

    def recognise(self, head: bytes, path: Path | None) -> str | None:
        return "a SIGPROC filterbank file" if is_header(head) else None

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        stated = options.take(SampleOptions)
        return agreeing_with(stated, open_filterbank(path, stated))

    def encoding(self, info: StreamInfo, path: Path) -> Encoding:
        return FilterbankEncoding(info, path)
