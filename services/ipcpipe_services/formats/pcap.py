"""pcap and pcapng: the UDP packets in a capture, through `--framing`."""

from pathlib import Path

from ..options import Options
from ..outcome import Failure
from ..source import Source
from ..stopping import Stop
from .base import Format


class Pcap(Format):
    suffixes = (".pcap", ".pcapng")

    def recognise(self, head: bytes, path: Path | None) -> str | None:
        from ..net.capture import is_capture

        return "a packet capture" if is_capture(head) else None

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        from ..net.capture_source import CaptureSource

        with path.open("rb") as file:
            if not self.recognise(file.read(32), path):
                raise Failure(f"{path} does not start as a capture does. Copy it again.")
        return CaptureSource(path, options, stop)
