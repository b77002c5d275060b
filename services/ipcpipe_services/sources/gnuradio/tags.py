"""The header that a sink puts before its items when "Pass Tags" is on."""

from typing import NamedTuple

from . import pmt

_MAGIC, _VERSION = b"\xf0\x5f", 1
_FIXED_BYTES = 19


class Tag(NamedTuple):
    offset: int  # In items since the flowgraph started, as the header's own is.
    key: pmt.Value
    value: pmt.Value


class Tagged(NamedTuple):
    offset: int
    tags: list[Tag]
    items: memoryview


def may_be_tagged(message: memoryview) -> bool:
    """Whether it starts like a header, though perhaps a damaged one or another version's."""
    if message[:2] != _MAGIC or len(message) < 3:
        return False
    has_small_count = message[13:_FIXED_BYTES] == bytes(6)
    return message[2] == _VERSION or has_small_count


def parse(message: memoryview) -> Tagged:
    """Raises pmt.Malformed."""
    if message[:2] != _MAGIC:
        raise pmt.Malformed("is missing")
    reader = pmt.Reader(message, len(_MAGIC))
    version, offset, count = reader.unpack("<BQQ")
    if version != _VERSION:
        raise pmt.Malformed(f"is of version {version}, not {_VERSION}")
    tags = []
    for _ in range(count):
        tags.append(Tag(reader.unpack("<Q")[0], reader.value(), reader.value()))
        reader.value()  # Which block made the tag.
    items = message[reader.position :]
    if not all(offset <= tag.offset < offset + len(items) for tag in tags):
        raise pmt.Malformed("has a tag for an item of another message")
    return Tagged(offset, sorted(tags, key=lambda tag: tag.offset), items)
