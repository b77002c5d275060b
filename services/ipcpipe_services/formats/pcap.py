"""pcap and pcapng: the UDP packets in a capture, through `--framing`."""

from pathlib import Path

from ..net.capture_file import is_capture
from ..options import Options
from ..outcome import Failure
from ..source import Source
from ..stopping import Stop
from .base import Format


class Pcap(Format):
    suffixes = (".pcap", ".pcapng")

    def __init__(self, repeats: str = "auto") -> None:
        if repeats not in ("auto", "drop", "keep"):
            raise ValueError("repeats is auto, drop or keep")
        self._repeats = repeats

    def recognise(self, head: bytes, path: Path | None) -> str | None:
        return "a packet capture" if is_capture(head) else None

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        from ..net.capture_source import CaptureSource  # It imports dpkt, which is slow.

        with path.open("rb") as file:
            if not is_capture(file.read(4)):
                raise Failure(
                    f"{path} does not start as a capture does. Save it with `tcpdump -w FILE`, "
                    "and not from what tcpdump prints."
                )
        return CaptureSource(path, options, stop, self._repeats)
