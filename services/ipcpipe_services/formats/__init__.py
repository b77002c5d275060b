"""File formats. Each is one module, and one line of the table below."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from ..options import Options
from ..outcome import BadUsage
from ..registry import Registry
from ..source import Source
from ..stopping import Stop
from .base import HEAD_BYTES, Format
from .containers import container_of
from .marked import with_marks_beside

# They are asked in this order. The last one takes the files that no other does.
FORMATS = Registry(
    "format",
    Format,
    {
        "sigmf": f"{__name__}.sigmf:Sigmf",
        "wav": f"{__name__}.wav:Wav",
        "npy": f"{__name__}.npy:Npy",
        "pcap": f"{__name__}.pcap:Pcap",
        "dada": f"{__name__}.dada:Dada",
        "filterbank": f"{__name__}.filterbank:Filterbank",
        "vdif": f"{__name__}.vdif:Vdif",
        "raw": f"{__name__}.raw:Raw",
    },
)


@dataclass(frozen=True)
class _Choice:
    file_format: str | None = None


def format_of(path: Path, options: Options) -> Format:
    """By `--file-format`, or else by its bytes, or else by its name."""
    chosen = asked_for(options)
    if chosen is None:
        with path.open("rb") as file:
            found = recognise(file.read(HEAD_BYTES), path)
        chosen = found[0] if found else by_name(path)
    return chosen


def open_file(path: Path, options: Options, stop: Stop) -> Source:
    with ExitStack() as undo:
        source = undo.enter_context(closing(format_of(path, options).open(path, options, stop)))
        source = with_marks_beside(source, path)
        undo.pop_all()
    return source


def asked_for(options: Options) -> Format | None:
    spec = options.take(_Choice).file_format
    return None if spec is None else FORMATS.make(spec)


def recognise(head: bytes, path: Path | None) -> tuple[Format, str] | None:
    """The format whose bytes these are, and what it calls the file. A container that we do not
    read gets a format that refuses it."""
    for each in _ours():
        if what := each.recognise(head, path):
            return each, what
    container = container_of(head, path)
    return (container, container.what) if container else None


def by_name(path: Path | None) -> Format:
    """Another package's format takes the names that end in its own."""
    ours, suffix = list(_ours()), path.suffix.lower() if path else ""
    for each in ours:
        if suffix in each.suffixes:
            return each
    if suffix and suffix[1:] in FORMATS.installed():
        return FORMATS.make(suffix[1:])
    return ours[-1]


def for_writing(path: Path) -> Format:
    """The format that `record` gives such a name. Bare samples called x.h5 would mislead."""
    chosen, suffix = by_name(path), path.suffix.lower()
    writers = [each for each in _ours() if type(each).encoding is not Format.encoding]
    suffixes = [ending for each in writers for ending in each.suffixes]
    if suffix not in suffixes and any(type(each) is type(chosen) for each in _ours()):
        raise BadUsage(
            f"record writes no format with a name like {path.name}. End --output in one of "
            f"{', '.join(suffixes)}."
        )
    return chosen


def _ours() -> Iterator[Format]:
    return map(FORMATS.make, FORMATS.table)
