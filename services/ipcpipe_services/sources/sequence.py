"""Several files, replayed as one stream."""

import glob
import re
from contextlib import closing
from pathlib import Path
from typing import Any

from .. import formats
from ..formats import marks
from ..formats.template import Template
from ..options import Options
from ..outcome import Failure, Summary
from ..samples import RESTARTED, StreamInfo
from ..source import LossMask, Output, Relay, Source
from ..stopping import Stop
from ..terminal import log

_HEADER_PRECISION_NS = 2_000_000  # Some formats keep only milliseconds.


def names_several(spec: str) -> bool:
    return Template(Path(spec)).varies or bool(re.search(r"[*?[]", spec))


def open_sequence(spec: str, options: Options, stop: Stop) -> Source:
    """Its name has `record`'s {index} or {time}, or a shell's wildcards."""
    template = Template(Path(spec))
    found = template.existing() if template.varies else _matching(spec)
    paths = [path for path in found if _has_samples(path)]
    if not paths:
        raise Failure(f"no file is named like {spec}. Check the name and the folder.")
    source = formats.format_of(paths[0], options).open_several(paths, options, stop)
    source = source or _Sequence(template, paths, options, stop)
    log.info("replaying %d files, from %s to %s", len(paths), found[0], found[-1])
    return source


class _Sequence(Source):
    def __init__(self, template: Template, paths: list[Path], options: Options, stop: Stop) -> None:
        self._template, self._paths = template, paths
        self._options, self._stop, self._count = options, stop, 0
        self._first = formats.open_file(self._paths[0], options, stop)
        self.info, self.default_readers = self._first.info, self._first.default_readers

    def run(self, output: Output) -> None:
        joining = _Joining(output, self.info)
        self._count = 1
        self._first.run(joining)
        for before, path in zip(self._paths, self._paths[1:], strict=False):
            if output.is_finished:
                return
            try:
                source = formats.open_file(path, self._options, self._stop)
            except InterruptedError:
                return
            except OSError as error:
                raise Failure(f"cannot read {path}: {error.strerror}.") from None
            with closing(source):
                self._check_same(path, source.info)
                index = self._template.index_of(before)
                follows = index is None or self._template.index_of(path) == index + 1
                joining.start_file(path, source.info, follows)
                self._count += 1
                source.run(joining)

    def summary(self) -> Summary:
        return self._first.summary() | {"files": self._count}

    def close(self) -> None:
        self._first.close()

    def _check_same(self, path: Path, info: StreamInfo) -> None:
        if _samples_of(info) != _samples_of(self.info):
            raise Failure(
                f"{path} holds {_samples_of(info)}, and {self._paths[0]} {_samples_of(self.info)}. "
                "The stream ends here: replay each kind by itself."
            )
        ours = self.info.inputs, self.info.packet_rows
        if self.info.inputs and (info.inputs, info.packet_rows) != ours:
            raise Failure(
                f"{path} has other inputs than {self._paths[0]}, or packets of another length. "
                "The stream ends here: replay each kind by itself."
            )


class _Joining(Relay):
    """Tells readers where a file does not go on from the last one."""

    def __init__(self, output: Output, info: StreamInfo) -> None:
        super().__init__(output)
        self._row_ns = 1e9 / info.sample_rate if info.sample_rate else None
        self._frequency = self._file_frequency = info.extras.get("frequency")
        self._starting: Path | None = None
        self._follows = True
        self._has_masks, self._packet_rows = bool(info.inputs), info.packet_rows
        self._last_time: int | None = None
        self._rows_since = self._file_rows = self._rows_in_last_file = 0

    def start_file(self, path: Path, info: StreamInfo, follows: bool) -> None:
        self._starting, self._follows = path, follows
        self._packet_rows = info.packet_rows
        self._file_frequency = info.extras.get("frequency")
        self._rows_in_last_file, self._file_rows = self._file_rows, 0

    def skip(self, rows: int) -> None:
        self._rows_since += rows
        super().skip(rows)

    def publish(
        self,
        rows: int,
        *,
        missing_rows: int = 0,
        time_ns: int | None = None,
        metadata: dict[str, Any] | None = None,
        loss_mask: LossMask | None = None,
    ) -> None:
        metadata = dict(metadata or {})
        if loss_mask is not None and not self._has_masks:  # The first file kept none.
            missing_rows = int(loss_mask.any(axis=1).repeat(self._packet_rows)[:rows].sum())
            loss_mask = None
        if self._file_frequency not in (None, self._frequency):
            metadata.setdefault("frequency", self._file_frequency)
        self._frequency = metadata.get("frequency", self._frequency)
        if rows:
            if self._starting and RESTARTED not in metadata and self._is_break(time_ns):
                log.warning(
                    "%s does not go on from the file before it: is one gone?", self._starting
                )
                metadata[RESTARTED] = True
            self._starting, self._last_time, self._rows_since = None, time_ns, rows
            self._file_rows += rows
        super().publish(
            rows, missing_rows=missing_rows, time_ns=time_ns, metadata=metadata, loss_mask=loss_mask
        )

    def _is_break(self, time_ns: int | None) -> bool:
        if not self._follows or None in (time_ns, self._last_time) or self._row_ns is None:
            return not self._follows
        assert time_ns is not None
        assert self._last_time is not None
        gap = time_ns - self._last_time - self._rows_since * self._row_ns
        return abs(gap) > max(_HEADER_PRECISION_NS, self._rows_in_last_file * self._row_ns / 2)


def _samples_of(info: StreamInfo) -> str:
    return f"rows of {info.row_shape} {info.format.name} at sample_rate {info.sample_rate}"


def _matching(pattern: str) -> list[Path]:
    """One name for each recording, however many files that has."""
    recordings: dict[Path, Path] = {}
    for path in sorted(map(Path, glob.glob(pattern)), key=_as_people_count):
        if path.is_file() and not path.name.endswith(marks.SUFFIX):
            recordings.setdefault(formats.by_name(path).files_of(path)[0], path)
    return list(recordings.values())


def _as_people_count(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", str(path.with_suffix("")))
    return [int(part) if odd % 2 else part for odd, part in enumerate(parts)], path.suffix


def _has_samples(path: Path) -> bool:
    """A recorder that was killed as it started a file leaves that empty."""
    if not (size := path.stat().st_size):
        log.warning("passing over %s, which is empty", path)
    return size > 0
