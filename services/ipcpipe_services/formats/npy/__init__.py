"""NumPy's .npy: one array's dtype and shape, then the array. Time is its first axis."""

from pathlib import Path

from ...options import Options, SampleOptions
from ...samples import StreamInfo
from ...source import Source
from ...stopping import Stop
from ..base import Format
from ..recording import agreeing_with
from ..writing import Encoding
from .header import MAGIC
from .reading import open_npy
from .writing import NpyEncoding


class Npy(Format):
    suffixes = (".npy",)
    needs_datatype = False

    def recognise(self, head: bytes, path: Path | None) -> str | None:
        return "a NumPy .npy file" if head.startswith(MAGIC) else None

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        stated = options.take(SampleOptions)
        return agreeing_with(stated, open_npy(path, stated))

    def encoding(self, info: StreamInfo, path: Path) -> Encoding:
        return NpyEncoding(info)
