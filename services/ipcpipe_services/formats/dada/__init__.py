"""DADA, the format of radio telescopes' recorders: a header of `KEY value` lines, then samples."""

from pathlib import Path

from ...options import Options, SampleOptions
from ...samples import StreamInfo
from ...source import Source
from ...stopping import Stop
from ..base import Format
from ..recording import agreeing_with
from ..writing import Encoding
from .header import MAX_BYTES, MIN_BYTES, is_header
from .reading import Settings, open_dada
from .writing import DadaEncoding


class Dada(Format):
    """Each setting outranks the header. `heap_rows` is the length of ORDER's last T."""

    suffixes = (".dada",)

    def __init__(
        self,
        order: str | None = None,
        heap_rows: int | None = None,
        hdr_size: int | None = None,
        file_size: int | None = None,
    ) -> None:
        if order is not None and not (order.isascii() and order.isalpha() and "T" in order.upper()):
            raise ValueError("order must be letters with a T for time, such as TFP")
        if heap_rows is not None and heap_rows < 1:
            raise ValueError("heap-rows must be 1 or more")
        if hdr_size is not None and not MIN_BYTES <= hdr_size <= MAX_BYTES:
            raise ValueError(f"hdr-size must be from {MIN_BYTES} to {MAX_BYTES}")
        if file_size is not None and file_size < 0:
            raise ValueError("file-size must be 0 or more")
        self._settings = Settings(order and order.upper(), heap_rows, hdr_size, file_size)

    def recognise(self, head: bytes, path: Path | None) -> str | None:
        return "a DADA file" if is_header(head) else None

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        stated = options.take(SampleOptions)
        return agreeing_with(stated, open_dada(path, self._settings, stated))

    def encoding(self, info: StreamInfo, path: Path) -> Encoding:
        return DadaEncoding(info, path)
