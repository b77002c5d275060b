"""Samples and nothing else, as ffmpeg, socat and GStreamer send them."""

from .base import Framing


class Raw(Framing):
    is_numbered = False
    header_bytes = 0
