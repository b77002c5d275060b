"""WAV and RF64 files. Stereo is I and Q."""

from pathlib import Path

from ...options import Options
from ...samples import StreamInfo
from ...source import Source
from ...stopping import Stop
from ..base import Format
from ..writing import Encoding
from .chunks import is_wav


class Wav(Format):
    suffixes = (".wav", ".wave", ".rf64")

    def __init__(self, length: str | None = None) -> None:
        """`length` says which to believe, if the file goes on past what its header describes."""
        self._length = length and length.lower()
        if self._length not in (None, "header", "file"):
            raise ValueError(f"length must be header or file, not {length!r}")

    def recognise(self, head: bytes, path: Path | None) -> str | None:
        return "a WAV file" if is_wav(head) else None

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        from .reading import open_wav

        return open_wav(path, self._length, options, stop)

    def encoding(self, info: StreamInfo, path: Path) -> Encoding:
        from .writing import WavEncoding

        return WavEncoding(info)
