"""What a file format does."""

from pathlib import Path
from typing import ClassVar

from ..options import Options
from ..outcome import BadUsage, Failure
from ..samples import StreamInfo
from ..source import Source
from ..stopping import Stop
from .writing import Encoding

HEAD_BYTES = 1 << 17


class Format:
    """The arguments of `__init__` are its settings, as in `--file-format NAME:KEY=VALUE`."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    """Endings of names, in lower case, that it takes when no format recognises the bytes."""

    needs_datatype: ClassVar[bool] = True
    """Whether `record` must know which numbers are I and Q, or can keep the array as it is."""

    def recognise(self, head: bytes, path: Path | None) -> str | None:
        """What the file is, such as "a WAV file", if it is this format's own.

        `head` is its first HEAD_BYTES. From a pipe it may be fewer, and `path` is None.
        """
        return None

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        """Open a regular file. A long look through it raises InterruptedError on a stop."""
        raise NotImplementedError

    def open_several(self, paths: list[Path], options: Options, stop: Stop) -> Source | None:
        """Not public. None, unless such files can be understood only together."""
        return None

    def describe_pipe(self, name: str, path: Path | None, options: Options) -> StreamInfo:
        """What the samples in a pipe are, for a format that is nothing but samples."""
        raise Failure(
            f"{name} is not a regular file, which its format needs. Save it to a file first."
        )

    def files_of(self, path: Path) -> list[Path]:
        """What `record --output PATH` would make, the samples' file first."""
        return [path]

    def encoding(self, info: StreamInfo, path: Path) -> Encoding:
        """How `record` writes such a stream, to a file with a name like this one."""
        raise BadUsage(f"record cannot write {path.suffix} files. Give a name in .sigmf-data.")
