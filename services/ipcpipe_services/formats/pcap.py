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
        from ..net.capture_aligned import AlignedCapture  # These import dpkt, which is slow.
        from ..net.capture_source import CaptureSource
        from ..net.framings import make_framing
        from ..net.opening import PacketOptions, needs_aligning

        with path.open("rb") as file:
            if not is_capture(file.read(4)):
                raise Failure(
                    f"{path} does not start as a capture does. Save it with `tcpdump -w FILE`, "
                    "and not from what tcpdump prints."
                )
        given = options.take(PacketOptions)
        framing = make_framing(given.framing)
        kind = AlignedCapture if needs_aligning(framing, options, 1) else CaptureSource
        return kind(path, framing, given.port, options, stop, self._repeats)
