"""Finding a recording's metadata and its dataset: two files, or two members of an archive."""

import json
import posixpath
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...outcome import BadUsage, Failure

META, DATA = ".sigmf-meta", ".sigmf-data"
_MAX_META_BYTES = 256 << 20
_MAX_MEMBERS = 10_000
_MAX_TAR_HEADER_BYTES = 1 << 20


@dataclass(frozen=True)
class Part:
    """Bytes that lie together in a file."""

    path: Path
    start: int
    nbytes: int
    name: str  # For messages.

    @classmethod
    def whole(cls, path: Path) -> "Part":
        if not path.is_file():
            raise Failure(f"{path} is not a file. Keep both files of a recording together.")
        return cls(path, 0, path.stat().st_size, str(path))

    def as_json(self) -> Any:
        if self.nbytes > _MAX_META_BYTES:
            raise ValueError(f"it is larger than the limit of {_MAX_META_BYTES >> 20} MiB")
        with self.path.open("rb") as file:
            file.seek(self.start)
            raw = file.read(self.nbytes)
        return json.loads(raw.decode(json.detect_encoding(raw), "replace"))


class Pair:
    def __init__(self, named: Path) -> None:
        is_dataset = named.suffix.lower() == DATA
        self._named = named
        self.meta = Part.whole(_sibling(named, META) if is_dataset else named)

    def dataset(self, stated: str | None) -> Part:
        return Part.whole(self._named.with_name(stated) if stated else _sibling(self._named, DATA))


def _sibling(named: Path, suffix: str) -> Path:
    """The other file of the pair, in whatever letter case it was saved."""
    wanted = named.with_suffix(suffix)
    if wanted.exists():
        return wanted
    matches = [path for path in named.parent.iterdir() if path.name.lower() == wanted.name.lower()]
    if len(matches) != 1:
        raise Failure(f"{wanted} is missing. Keep both files of a SigMF recording together.")
    return matches[0]


class Archive:
    """A tar file. Its dataset is read where it lies."""

    def __init__(self, path: Path, recording: str | None) -> None:
        self._path = path
        self._members = _members_of(path)
        stems = [
            name[: -len(META)]
            for name in self._members
            # macOS's tar adds a `._` twin of each file.
            if name.lower().endswith(META) and not posixpath.basename(name).startswith("._")
        ]
        if not stems:
            raise Failure(f"{path} is a tar archive with no {META}. Unpack it with `tar xf`.")
        chosen = [stem for stem in stems if recording in (None, stem, posixpath.basename(stem))]
        if len(chosen) != 1:
            raise BadUsage(
                f"the archive {path} holds {', '.join(map(repr, stems[:10]))}"
                f"{' and more' if stems[10:] else ''}. Choose one with --file-format "
                "sigmf:recording=NAME."
            )
        self._stem = chosen[0]
        self.meta = self._part(self._stem + META)

    def dataset(self, stated: str | None) -> Part:
        beside = posixpath.join(posixpath.dirname(self._stem), stated or "")
        return self._part(beside if beside in self._members else self._stem + DATA)

    def _part(self, name: str) -> Part:
        others = (each for key, each in self._members.items() if key.lower() == name.lower())
        member = self._members.get(name) or next(others, None)
        if member is None:
            raise Failure(f"the archive {self._path} has no {name!r}. Copy or make it again.")
        if not member.isreg() or member.issparse():
            raise Failure(
                f"{name!r} is a link or a sparse file in the archive {self._path}. Unpack that "
                f"with `tar xf`, and name the {META} file."
            )
        return Part(self._path, member.offset_data, member.size, f"{name!r} in {self._path}")


class _ModestReads:
    """`tarfile` reads an extended header whole, however long that claims to be."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.seek, self.tell = file.seek, file.tell

    def read(self, size: int) -> Any:
        if not 0 <= size <= _MAX_TAR_HEADER_BYTES:
            raise tarfile.ReadError("a header is too long")
        return self._file.read(size)


def _members_of(path: Path) -> dict[str, tarfile.TarInfo]:
    members = {}
    try:
        with path.open("rb") as file:
            modest: Any = _ModestReads(file)
            with tarfile.open(fileobj=modest, mode="r:") as archive:
                for count, member in enumerate(archive):
                    if count == _MAX_MEMBERS:
                        raise Failure(
                            f"the archive {path} has more than {_MAX_MEMBERS:,} members. Unpack "
                            "it with `tar xf`."
                        )
                    members[posixpath.normpath(member.name)] = member
    except (tarfile.TarError, ValueError, OverflowError, RecursionError, IndexError) as error:
        raise Failure(
            f"the archive {path} is truncated or damaged: {error}. Copy it again."
        ) from None
    return members
