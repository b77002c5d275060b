"""SigMF: a dataset of samples, and a JSON file that describes it."""

import json
from pathlib import Path

from ...options import Options, SampleOptions
from ...samples import StreamInfo
from ...source import Source
from ...stopping import Stop
from ..base import Format
from ..recording import agreeing_with
from ..writing import Encoding


class Sigmf(Format):
    suffixes = (".sigmf-data", ".sigmf-meta")

    def __init__(self, recording: str | None = None, extensions: str | None = None) -> None:
        if extensions not in (None, "ignore"):
            raise ValueError("extensions can only be ignore")
        self._recording, self._ignore_extensions = recording, extensions == "ignore"

    def recognise(self, head: bytes, path: Path | None) -> str | None:
        # A dataset may start with any bytes at all: the file beside it says what they are.
        if path and path.suffix.lower() in self.suffixes:
            return "a SigMF recording"
        if _is_tar(head) and (b".sigmf-" in head or (path and path.suffix.lower() == ".sigmf")):
            return "a SigMF archive"
        text = head.decode(json.detect_encoding(head), "replace").lstrip()
        is_meta = text.startswith("{") and ('"core:datatype"' in text or '"core:streams"' in text)
        return "SigMF metadata" if is_meta else None

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        from ..marked import Marked, with_marks_beside
        from .parts import DATA, Archive, Pair
        from .reading import SigmfRecording

        with path.open("rb") as file:
            is_archive = _is_tar(file.read(512)) and path.suffix.lower() != DATA
        parts = Archive(path, self._recording) if is_archive or self._recording else Pair(path)
        recording = SigmfRecording(parts, self._ignore_extensions)
        source: Source = agreeing_with(options.take(SampleOptions), recording)
        if recording.marks or recording.info.inputs:
            source = Marked(source, recording.marks)
        return source if recording.path == path else with_marks_beside(source, recording.path)

    def files_of(self, path: Path) -> list[Path]:
        return [path.with_suffix(suffix) for suffix in self.suffixes]

    def encoding(self, info: StreamInfo, path: Path) -> Encoding:
        from .writing import SigmfEncoding

        return SigmfEncoding(info)


def _is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"
