"""VDIF files: frames one after another, as a recorder or baseband writes them."""

from dataclasses import dataclass
from pathlib import Path

from ..options import Options
from ..outcome import BadUsage
from ..source import Source
from ..stopping import Stop
from .base import Format
from .containers import is_vdif


@dataclass(frozen=True)
class _Choice:
    framing: str = "vdif"


class Vdif(Format):
    suffixes = (".vdif",)

    def recognise(self, head: bytes, path: Path | None) -> str | None:
        return "a VDIF file" if is_vdif(head) else None

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        return self.open_several([path], options, stop)

    def open_several(self, paths: list[Path], options: Options, stop: Stop) -> Source:
        """A recorder starts a new file at any frame, even between the threads of one time."""
        from ..net.framings import make_framing, vdif
        from .vdif_file import VdifFiles

        framing = make_framing(options.take(_Choice).framing)
        if not isinstance(framing, vdif.Vdif) or framing.is_by_socket:
            raise BadUsage(
                f"{paths[0]} is a VDIF file. Leave out --framing, or give vdif:threads=0-3."
            )
        return VdifFiles(paths, framing, options, stop)
