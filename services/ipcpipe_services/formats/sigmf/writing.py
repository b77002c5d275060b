"""Writing a recording's two files in an order that leaves them true wherever it is cut off."""

import json
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import ipcpipe

from ...samples import MAX_CHANNELS, MAX_HERTZ, StreamInfo, as_bytes
from ...terminal import log
from ...timestamps import format_time
from ..marks import Mark, MarksFile, marks_path
from ..sample_file import SampleFile, creating
from ..writing import CannotHold, Capture, Encoding, OpenFile, Piece
from ..zero_fills import ZeroFill
from . import extension
from .meta_file import MAX_ENTRY_BYTES, PAGE_BYTES, MetaFile

Entry = dict[str, Any]

# Together these keep the metadata within the size that a replay will open.
_MAX_MARKS = 500_000  # Captures, and again annotations of zeros.
_MAX_EXACT_ANNOTATIONS = 250_000
_MAX_BLOCK_METADATA_BYTES = 16 << 20
_MAX_MASK_BYTES = 64 << 20


class SigmfEncoding(Encoding):
    def __init__(self, info: StreamInfo) -> None:
        if not info.format.is_sigmf:
            raise CannotHold(f"holds {info.dtype}, which SigMF cannot. Record it as .npy.")
        if info.channels > MAX_CHANNELS or (info.sample_rate or 0) > MAX_HERTZ:
            raise CannotHold(
                f"has {info.channels:,} channels at sample_rate {info.sample_rate}, and SigMF "
                f"holds up to {MAX_CHANNELS:,} at up to {MAX_HERTZ:g} Hz. Record it as .npy."
            )
        super().__init__(info)

    def create(self, path: Path, first: Capture, overwrite: bool) -> OpenFile:
        return _SigmfFiles(self.info, path, overwrite)


class _SigmfFiles(OpenFile):
    def __init__(self, info: StreamInfo, path: Path, overwrite: bool) -> None:
        self.path, self._info = path, info
        self._zero_annotations = self._block_metadata_bytes = self._mask_bytes = 0
        self._overflow: MarksFile | None = None
        meta_path = path.with_suffix(".sigmf-meta")
        with creating([path, meta_path, marks_path(path)], overwrite) as undo:
            self._file = SampleFile(path, 0, info.row_bytes)
            undo.callback(self._file.close)
            self._meta = MetaFile(meta_path, _header(info))

    @property
    def rows(self) -> int:
        return self._file.rows

    @property
    def nbytes(self) -> int:
        overflow = self._overflow.nbytes if self._overflow else 0
        return self._file.nbytes + self._meta.nbytes + overflow

    def zeros_before(self, piece: Piece) -> int | None:
        is_full = (piece.capture and self._meta.count("captures") >= _MAX_MARKS) or (
            piece.zero_fills and self._zero_annotations >= _MAX_MARKS
        )
        return None if is_full else 0

    def append(self, piece: Piece) -> None:
        """Marks go first and the count of rows last, so no row is ever there unmarked."""
        samples = piece.samples.byteswap() if self._info.format.big_endian else piece.samples
        annotations: list[Entry] = []
        try:
            if piece.capture:
                self._add_capture(piece.capture)
            if piece.metadata or piece.zero_fills or piece.lost:
                annotations = self._annotate(piece)
            if PAGE_BYTES % self._info.row_bytes:
                # A kill cuts a write at a page, which for these rows would leave part of one.
                with suppress(OSError):  # The write will meet the same limit, and keep what fits.
                    self._file.resize(self.rows + len(samples))
            self._file.append(as_bytes(samples))
            self._meta.set_rows(self.rows)
        except OSError as error:
            with suppress(OSError):
                self._cut_back(annotations)
            raise self._file.cut_short(error) from None

    def mark_end(self, capture: Capture) -> None:
        try:
            self._add_capture(capture)
        except OSError as error:
            raise self._file.cut_short(error) from None

    def close(self) -> None:
        with ExitStack() as steps:
            if not self.rows:
                steps.callback(self._meta.path.unlink)
            if self._overflow:
                steps.callback(self._overflow.close)
            steps.callback(self._meta.close)
            self._file.close()

    def _add_capture(self, capture: Capture) -> None:
        entry = {
            "core:sample_start": self.rows,
            "core:global_index": capture.index,
            "core:frequency": capture.frequency,
            "core:datetime": None if capture.time_ns is None else format_time(capture.time_ns),
            # After the first capture, the index alone shows a drop.
            extension.DROPPED_ROWS: None if self.rows else capture.dropped_rows or None,
            extension.RESTARTED: capture.restarted or None,
        }
        self._meta.add("captures", [json.dumps(_without_none(entry))])

    def _annotate(self, piece: Piece) -> list[Entry]:
        annotations = (
            self._for_block_metadata(piece) + self._for_zeros(piece) + self._for_mask(piece)
        )
        annotations.sort(key=lambda each: each["core:sample_start"])
        self._meta.add("annotations", [json.dumps(each) for each in annotations])
        return annotations

    def _for_block_metadata(self, piece: Piece) -> list[Entry]:
        if not piece.metadata:
            return []
        rows = len(piece.samples)
        annotation = _annotation(self.rows, rows) | {extension.BLOCK_METADATA: piece.metadata}
        size = len(json.dumps(annotation))
        self._block_metadata_bytes += size
        if size <= MAX_ENTRY_BYTES and self._block_metadata_bytes <= _MAX_BLOCK_METADATA_BYTES:
            return [annotation]
        self._put_beside("block metadata", Mark(self.rows, rows, metadata=piece.metadata))
        return []

    def _for_mask(self, piece: Piece) -> list[Entry]:
        annotations = []
        for start, rows, stored in piece.lost.stored(self.rows) if piece.lost else ():
            annotation = _annotation(start, rows)
            annotation |= {"core:label": extension.INPUTS_ZERO_FILLED, extension.LOSS_MASK: stored}
            size = len(json.dumps(annotation))
            self._mask_bytes += size
            if size <= MAX_ENTRY_BYTES and self._mask_bytes <= _MAX_MASK_BYTES:
                annotations.append(annotation)
            else:
                self._put_beside("a loss mask", Mark(start, rows, loss_mask=stored))
        return annotations

    def _put_beside(self, what: str, mark: Mark) -> None:
        if self._overflow is None:
            self._overflow = MarksFile(self.path)
            log.info("%s that SigMF has no room for goes to %s", what, self._overflow.path)
        self._overflow.add(mark)

    def _for_zeros(self, piece: Piece) -> list[Entry]:
        fills = piece.zero_fills
        if fills and self._zero_annotations >= _MAX_EXACT_ANNOTATIONS:
            count = sum(unplaced or end - start for start, end, unplaced in fills)
            fills = [ZeroFill(0, len(piece.samples), count)]
        before, self._zero_annotations = self._zero_annotations, self._zero_annotations + len(fills)
        if before < _MAX_EXACT_ANNOTATIONS <= self._zero_annotations:
            log.warning("there are very many zero-filled spans, so from now on only counted")
        exact = {"core:label": extension.ZERO_FILLED}
        partly = {"core:label": extension.PARTLY_ZERO_FILLED}
        return [
            _annotation(self.rows + start, end - start)
            | (exact if unplaced is None else partly | {extension.MISSING_ROWS: unplaced})
            for start, end, unplaced in fills
        ]

    def _cut_back(self, annotations: list[Entry]) -> None:
        """Keep the whole rows that were written, and what the annotations say of those."""
        self._file.resize(self.rows)
        self._meta.set_rows(self.rows)
        shorter = []
        for annotation in annotations:
            kept = min(annotation["core:sample_count"], self.rows - annotation["core:sample_start"])
            if extension.MISSING_ROWS in annotation:
                annotation[extension.MISSING_ROWS] = min(annotation[extension.MISSING_ROWS], kept)
            if kept > 0:
                shorter.append(json.dumps(annotation | {"core:sample_count": kept}))
        if annotations:
            self._meta.take_back("annotations")
            self._meta.add("annotations", shorter)


def _annotation(start: int, rows: int) -> Entry:
    return {"core:sample_start": start, "core:sample_count": rows}


def _header(info: StreamInfo) -> Entry:
    header = {
        "core:datatype": info.format.name,
        "core:num_channels": info.channels,
        "core:sample_rate": info.sample_rate,
        "core:version": "1.2.0",
        "core:recorder": f"ipcpipe {ipcpipe.__version__}",
        "core:extensions": [extension.DECLARATION],
        extension.METADATA: extension.extra_metadata(info.extras) or None,
        extension.INPUTS: list(info.inputs) or None,
        extension.PACKET_ROWS: info.packet_rows if info.inputs else None,
    }
    return _without_none(header)


def _without_none(entry: Entry) -> Entry:
    return {key: value for key, value in entry.items() if value is not None}
