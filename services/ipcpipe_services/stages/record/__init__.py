"""The `record` stage: a stream as files, in the format that their name asks for."""

from pathlib import Path

import ipcpipe

from ... import formats
from ...engine.plan import BuiltIn
from ...formats.template import Template
from ...formats.writing import CannotHold, Piece
from ...outcome import BadUsage, Failure
from ..outputs import check_new_output
from .series import Limits, Series
from .stream import check_same, stream_info
from .timeline import Place, Timeline


class Record(BuiltIn):
    catches_up = True
    device = "cpu"
    name = "record"

    def __init__(
        self,
        output: Path | None = None,
        overwrite: bool = False,
        split_seconds: float | None = None,
        split_bytes: int | None = None,
        keep_bytes: int | None = None,
    ) -> None:
        super().__init__()
        if output is None:
            raise BadUsage(f"stage {self.name} needs an --output, such as x.sigmf-data.")
        self._format = formats.for_writing(output)
        paths = self._format.files_of(output)
        self._template = Template(paths[0])
        self._limits = Limits(split_seconds, split_bytes, keep_bytes)
        self._overwrite = overwrite and not self._template.varies
        self._check_names()
        for path in paths:
            check_new_output(path, self._overwrite or self._template.varies)
        self.summary["files"] = 0

    def _check_names(self) -> None:
        path, limits = self._template.path, self._limits
        if Template(Path(str(path.parent).replace("/", "_"))).varies and not path.parent.is_dir():
            raise BadUsage(
                "{time} and {index} are filled in only in a file's own name, not in its folder's. "
                "Change --output."
            )
        if limits.keep_bytes and not limits.splits:
            raise BadUsage(
                "--keep-bytes deletes whole files. Give --split-seconds or --split-bytes."
            )
        if limits.splits and not self._template.varies:
            raise BadUsage(
                "each file needs a name of its own. Put {index} or {time} in --output, as in "
                f"{path.with_stem(path.stem + '-{index}')}."
            )

    def start(self, source: ipcpipe.Spec) -> None:
        try:
            self._info = stream_info(self.reader, self._format.needs_datatype, self.name)
            self._encoding = self._format.encoding(self._info, self._template.path)
        except CannotHold as refusal:
            raise self._refused(refusal) from None
        self._timeline = Timeline(self.reader, self._info)
        self._series = Series(
            self._template, self._format, self._encoding, self._limits, self._overwrite
        )
        self._is_between_blocks = True

    def process(self, block: ipcpipe.ReadBlock, out: ipcpipe.WriteBlock | None) -> None:
        self._is_between_blocks = False
        if block.restarted:
            check_same(self._info, self.reader, self._format.needs_datatype)
        try:
            for piece, place in self._timeline.follow(block):
                self._add(piece, place)
        except CannotHold as refusal:
            raise self._refused(refusal) from None
        self._is_between_blocks = True

    def finish(self) -> None:
        try:
            if self._is_between_blocks:
                self._series.mark_end(self._timeline.last_drop())
        finally:
            self.summary["files"] = self._series.count
            self._series.close()
        if not self.summary["files"] and not (self.stopped or self.node.is_restarted):
            raise Failure(
                f"the stream had no rows, so {self._template.path} was not written. Start the "
                "producer with --readers."
            )

    def _add(self, piece: Piece, place: Place) -> None:
        self._series.add(piece, place)

    def _refused(self, refusal: CannotHold) -> Failure:
        return Failure(f"ring {self.reader.name!r} {refusal}")
