"""Writing DADA, for baseband and for dspsr: the samples as they are, in order of time."""

import re
from collections.abc import Mapping
from decimal import Context, Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

from ...samples import MAX_CHANNELS, MAX_HERTZ, StreamInfo
from ...terminal import log
from ...timestamps import format_time
from ..mjd import ns_to_mjd
from ..plain import PlainEncoding
from ..writing import CannotHold, Capture
from .header import DATATYPE_KEY, EXACT_SIZE_KEY, MAX_TEXT_BYTES, WORD_BYTES, BadHeader, Header
from .kept_keys import ORIGINAL, as_lines, keys_from
from .layout import ROW_ORDER, Layout, implies_layout

_PAGE_BYTES = 4096
_ROOM_BYTES = 1536  # For the keys that describe the samples.
_FIRST_KEYS = {"HEADER": "DADA", "HDR_VERSION": "1.0", "DADA_VERSION": "1.0"}
_DSPSR_NEEDS = {"TELESCOPE": "unknown", "SOURCE": "unknown", "INSTRUMENT": "ipcpipe"}
_SAME_TIME_NS = 2  # A block's time has been rounded twice.


class DadaEncoding(PlainEncoding):
    needs_time = True
    holds_frequency = True
    counts_ahead = True  # A file may be shorter than FILE_SIZE, and never longer.

    def __init__(self, info: StreamInfo, path: Path) -> None:
        super().__init__(info)
        self._rate = _checked_rate(info)
        keys = keys_from(info.extras)
        text_bytes = len(as_lines(keys)) + _ROOM_BYTES
        if text_bytes > MAX_TEXT_BYTES:
            raise CannotHold(
                f"has more metadata for a DADA header than its limit of {MAX_TEXT_BYTES:,} bytes. "
                "Record it to .sigmf-data."
            )
        self._header_bytes = -(-text_bytes // _PAGE_BYTES) * _PAGE_BYTES
        self._source = Header(as_lines(keys))
        self._keys = _FIRST_KEYS | _DSPSR_NEEDS | keys | {"HEADER": "DADA"}
        self._describe_rows(path)
        self._describe_band()
        self._first: Capture | None = None
        self._around_size = (b"", b"")
        if "frequency" not in info.extras:
            log.info("dspsr needs a FREQ, which %s has only if its stream has a frequency", path)

    def header(self, first: Capture, rows: int) -> bytes:
        if first is not self._first:
            self._first, self._around_size = first, self._text_for(first)
        before, after = self._around_size
        size = exact = rows * self.row_bytes
        if self.info.format.scalar.itemsize == 1:
            # baseband refuses a FILE_SIZE that is not whole words, and forgives a short file.
            size += -size % WORD_BYTES
        sizes = f"FILE_SIZE {size:<20}\n{EXACT_SIZE_KEY} {exact:<20}\n".encode()
        return (before + sizes + after).ljust(self._header_bytes, b"\0")

    def _text_for(self, first: Capture) -> tuple[bytes, bytes]:
        """FILE_SIZE lies in the first page, so a kill cannot leave it half written."""
        start, offset = self._start_of(first)
        seconds, picoseconds = divmod(round(start * 1000), 10**12)
        keys = self._keys | {
            "UTC_START": format_time(seconds * 10**9)[:19].replace("T", "-"),
            "PICOSECONDS": str(picoseconds),
            "MJD_START": f"{_decimal(ns_to_mjd(start)):.18f}",
            "OBS_OFFSET": str(offset),
        }
        if keys["OBS_OFFSET"] != self._keys.get("OBS_OFFSET"):
            keys = _without(keys, "FILE_NAME", "FILE_NUMBER")
        if first.frequency is None:
            keys = _without(keys, "FREQ")
        elif not self._says("FREQ", first.frequency):
            keys["FREQ"] = _megahertz(first.frequency)
        before = {key: keys[key] for key in _FIRST_KEYS} | {"HDR_SIZE": str(self._header_bytes)}
        return as_lines(before), as_lines(_without(keys, *before, "FILE_SIZE", EXACT_SIZE_KEY))

    def _start_of(self, first: Capture) -> tuple[Fraction, int]:
        """When the observation began, in Unix nanoseconds, and its bytes before this file."""
        origin = first.origin if first.origin and first.origin.time_ns is not None else first
        assert origin.time_ns is not None
        row_ns = 10**9 / self._rate
        try:
            start, offset = self._source.utc_start(), self._source.count("OBS_OFFSET", 0)
        except BadHeader:
            start, offset = None, 0
        if start is not None:  # The observation of a DADA source goes on, if the times agree.
            row = Fraction(offset, self.row_bytes) + origin.index
            if row % 1 == 0 and abs(start + row * row_ns - origin.time_ns) <= _SAME_TIME_NS:
                return start, offset + first.index * self.row_bytes
        return Fraction(origin.time_ns), (first.index - origin.index) * self.row_bytes

    def _describe_rows(self, path: Path) -> None:
        info, keys = self.info, self._keys
        bits = 8 * info.format.scalar.itemsize
        if not (info.format.scalar.kind == "f" and keys.get("NBIT") == str(-bits)):
            keys["NBIT"] = str(bits)
        keys["NDIM"] = str(1 + info.format.is_complex)
        if bits >= 32 or DATATYPE_KEY in keys:
            keys[DATATYPE_KEY] = info.format.name.replace("_be", "_le")
        if implies_layout(Header(as_lines(keys))):  # That is no longer how the samples lie.
            keys[ORIGINAL + "INSTRUMENT"] = keys["INSTRUMENT"]
            keys["INSTRUMENT"] = _DSPSR_NEEDS["INSTRUMENT"]
        if isinstance(order := info.extras.get(ROW_ORDER), str) and re.fullmatch(
            "[A-Z]{1,9}", order
        ):
            keys["ORDER"] = order
            self._correct("RESOLUTION", "1")
        if "NPOL" not in keys and keys.get("NCHAN") == str(info.channels):
            keys["NPOL"] = "1"
        elif "NCHAN" not in keys and int(keys.get("NPOL", 0)) > 0 and "ORDER" not in keys:
            keys["NCHAN"] = str(info.channels // int(keys["NPOL"]))
        if not self._is_laid_out_as_stated(path):
            keys.pop("ORDER", None)
            keys["NPOL"] = str(polarisations := _polarisations(info))
            keys["NCHAN"] = str(info.channels // polarisations)
            if 1 < polarisations < info.channels:
                keys["ORDER"] = "TPF"
        keys.setdefault("NCHAN", "1")
        self._correct("OBS_OVERLAP", "0")
        self._correct("ENDIAN", "LITTLE")
        self._correct("ENCODING", "TWOSCOMPLEMENT")

    def _is_laid_out_as_stated(self, path: Path) -> bool:
        try:
            layout = Layout(path, Header(as_lines(self._keys)), None, None)
        except BadHeader:
            return False
        return layout.is_in_rows and layout.channels == self.info.channels

    def _describe_band(self) -> None:
        info, keys, interval = self.info, self._keys, self._source.hint("TSAMP")
        is_same_rate = interval and float(10**6 / interval) == info.sample_rate
        if not is_same_rate:
            keys["TSAMP"] = f"{_decimal(10**6 / self._rate):f}"
        if not is_same_rate or keys["NBIT"] != self._source.metadata.get("NBIT"):
            self._correct("BYTES_PER_SECOND", str(round(self._rate * self.row_bytes)))
        stated: Any = info.extras.get("bandwidth")
        if type(stated) in (int, float) and 0 < abs(stated) <= MAX_HERTZ:
            if not self._says("BW", stated):
                keys["BW"] = _megahertz(stated)
        elif self._source.hint("BW") is None:
            bins = int(keys["NCHAN"])
            keys["BW"] = _megahertz(float(self._rate * bins) / (2 - info.format.is_complex))

    def _says(self, key: str, hertz: float) -> bool:
        """Whether the source's own text can stay."""
        megahertz = self._source.hint(key)
        return megahertz is not None and float(megahertz * 10**6) == hertz

    def _correct(self, key: str, value: str) -> None:
        """For a key that the header needs only if its source had it."""
        if key in self._keys:
            self._keys[key] = value


def _checked_rate(info: StreamInfo) -> Fraction:
    if not info.format.is_sigmf:
        raise CannotHold(f"holds {info.format.name}, which DADA cannot. Record it to .npy.")
    if info.format.scalar.kind == "u":
        raise CannotHold(
            f"holds {info.format.name}, which is unsigned, and programs take DADA's samples as "
            "signed. Record it to .sigmf-data."
        )
    if info.channels > MAX_CHANNELS:
        raise CannotHold(
            f"has {info.channels:,} channels, and the limit for DADA is {MAX_CHANNELS:,}. Record "
            "it to .npy."
        )
    if not (info.sample_rate and 1e-12 <= info.sample_rate <= MAX_HERTZ):
        raise CannotHold(
            "has no sample rate from 1e-12 to 1e12 Hz, which DADA needs. Give its producer "
            "--sample-rate, or record it to .npy."
        )
    return Fraction(repr(info.sample_rate))


def _polarisations(info: StreamInfo) -> int:
    shape = info.frame or (info.channels,)
    return 2 if shape[0] == 2 else 1


def _without(keys: Mapping[str, str], *unwanted: str) -> dict[str, str]:
    return {key: value for key, value in keys.items() if key not in unwanted}


def _decimal(value: Fraction) -> Decimal:
    return Context(prec=25).divide(value.numerator, value.denominator)


def _megahertz(hertz: float) -> str:
    return f"{_decimal(Fraction(f'{hertz:.9f}' if abs(hertz) < 1 else repr(hertz)) / 10**6):f}"
