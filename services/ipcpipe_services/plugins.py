"""What another package needs to add a framing or a file format. docs/plugins.md shows how."""

from .formats.base import Format
from .net.framings.base import Clock, Framing, Headers
from .net.packets import Packets

__all__ = ["Clock", "Format", "Framing", "Headers", "Packets"]
