"""A DADA header's keys, and the time that they give."""

import re
from fractions import Fraction

from ...timestamps import parse_time

MIN_BYTES, MAX_BYTES = 64, 1 << 20
MAX_TEXT_BYTES = 1 << 17  # However it is escaped, this fits in a ring's metadata.
DATATYPE_KEY = "IPCPIPE_DATATYPE"  # NBIT 32 alone could be floats or integers.
EXACT_SIZE_KEY = "IPCPIPE_BYTES"  # `record` may round FILE_SIZE up, to a multiple of WORD_BYTES.
WORD_BYTES = 4
_BOM = b"\xef\xbb\xbf"
_LINE = re.compile(r"\s*([^\s=#]+)[\s=]*([^#]*)")
_NUMBER = re.compile(r"[+-]?(\d{1,30}\.?\d{0,60}|\.\d{1,60})(e[+-]?0?\d{1,2})?", re.I | re.ASCII)
_TELLING_KEY = re.compile(
    rb"(?:^|[\r\n])[ \t]*(HDR_SIZE|HDR_VERSION|NBIT|NDIM|NPOL|TSAMP|UTC_START)[ \t=]+\d", re.I
)


class BadHeader(Exception):
    """What is wrong with one of its keys."""


def text_of(raw: bytes) -> bytes:
    return raw.partition(b"\0")[0].removeprefix(_BOM)


def is_header(raw: bytes) -> bool:
    """DADA has no magic number, and its keys come in any order."""
    keys = {key.upper() for key in _TELLING_KEY.findall(text_of(raw))}
    return b"HDR_SIZE" in keys or len(keys) >= 3


def stated_size(raw: bytes) -> int | None:
    """HDR_SIZE. With no NUL after the header, samples look like more of it, so take the first."""
    line = re.search(rb"(?:^|[\r\n])[ \t]*(HDR_SIZE[ \t=][^\r\n]{0,200})", text_of(raw), re.I)
    if line is None or (header := Header(line[1])).text("HDR_SIZE") is None:
        return None
    return header.count("HDR_SIZE", low=MIN_BYTES)


class Header:
    def __init__(self, raw: bytes) -> None:
        text = text_of(raw).rstrip()
        if len(text) > MAX_TEXT_BYTES:
            raise BadHeader(f"it has more than {MAX_TEXT_BYTES:,} bytes of text")
        self._values: dict[str, dict[str, None]] = {}  # Each key's distinct values, in order.
        for line in text.splitlines():
            if found := _LINE.match(line.decode(errors="replace")):
                self._values.setdefault(found[1].upper(), {})[found[2].strip()] = None

    @property
    def metadata(self) -> dict[str, str]:
        """Values stay text: an ID may look like a number, and a float would round MJD_START."""
        return {key: "\n".join(values) for key, values in self._values.items()}

    def words(self, key: str) -> list[str]:
        """The key's values, in upper case. Templates hold "unset" where there is none."""
        return sorted({value.upper() for value in self._values.get(key, ())} - {"", "UNSET"})

    def text(self, key: str) -> str | None:
        values = self.words(key)
        if len(values) > 1:
            raise BadHeader(f"{key} is both {values[0][:40]!r} and {values[1][:40]!r}")
        return values[0] if values else None

    def number(self, key: str) -> Fraction | None:
        text = self.text(key)
        if text is not None and not _NUMBER.fullmatch(text):
            raise BadHeader(f"{key} must be a number, not {text[:40]!r}")
        return None if text is None else Fraction(text)

    def hint(self, key: str) -> Fraction | None:
        """A number that the samples do not depend on, so a bad one is no reason to refuse them."""
        try:
            return self.number(key)
        except BadHeader:
            return None

    def count(self, key: str, default: int | None = None, low: int = 0) -> int:
        value = self.number(key)
        if value is None:
            if default is None:
                raise BadHeader(f"it has no {key}")
            return default
        if value % 1 or value < low:
            raise BadHeader(f"{key} must be a whole number from {low}, not {self.text(key)}")
        return int(value)

    def file_size(self) -> int:
        """0 if it gives none."""
        size = self.count("FILE_SIZE", 0)
        exact = self.count(EXACT_SIZE_KEY, size)
        return exact if 0 < size - exact < WORD_BYTES else size

    def utc_start(self) -> Fraction | None:
        """In Unix nanoseconds."""
        utc = self.text("UTC_START")
        if utc is None:
            return None
        try:
            start = parse_time(f"{utc[:10]}T{utc[11:]}")
        except ValueError:
            raise BadHeader(f"UTC_START must be yyyy-mm-dd-hh:mm:ss, not {utc[:40]!r}") from None
        fraction, extra = start % 10**9, Fraction(self.count("PICOSECONDS", 0), 1000)
        if extra and abs(extra - fraction) < 1000 <= fraction:  # One fraction, written twice.
            start -= fraction
        return start + extra
