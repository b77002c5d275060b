"""Reading a DADA file: a header of `KEY value` lines, then samples in order of time."""

import re
from fractions import Fraction
from pathlib import Path

from ..options import Options, SampleOptions
from ..outcome import BadUsage, Failure
from ..samples import MAX_CHANNELS, SampleFormat, StreamInfo
from ..source import Source
from ..stopping import Stop
from ..timestamps import parse_time
from .base import Format
from .recording import Recording, Span, agreeing_with, whole_rows

_MIN_HEADER_BYTES, _MAX_HEADER_BYTES = 64, 1 << 20
_SCALARS = {8: "i8", 16: "i16_le", 32: "i32_le", -32: "f32_le", -64: "f64_le"}
_NUMBER = re.compile(r"[+-]?(\d{1,30}\.?\d{0,60}|\.\d{1,60})(e[+-]?0?\d{1,2})?", re.IGNORECASE)
_LINE = re.compile(r"\s*(\w+)[\s=]+([^#]*)")
_UNIX_EPOCH_MJD = 40587


class _Header:
    def __init__(self, raw: bytes) -> None:
        self._values: dict[str, set[str]] = {}
        for line in raw.partition(b"\0")[0].removeprefix(b"\xef\xbb\xbf").splitlines():
            found = _LINE.match(line.decode("ascii", "replace"))
            if found and (value := found[2].strip().upper()) not in ("", "UNSET"):
                self._values.setdefault(found[1].upper(), set()).add(value)

    def text(self, key: str) -> str | None:
        values = sorted(self._values.get(key, ()))
        if len(values) > 1:
            raise ValueError(f"{key} is both {values[0][:40]!r} and {values[1][:40]!r}")
        return values[0] if values else None

    def number(self, key: str) -> Fraction | None:
        text = self.text(key)
        if text is not None and not _NUMBER.fullmatch(text):
            raise ValueError(f"{key} must be a number, not {text[:40]!r}")
        return None if text is None else Fraction(text)

    def count(self, key: str, default: int | None = None, low: int = 0) -> int:
        value = self.number(key)
        if value is None:
            if default is None:
                raise ValueError(f"it has no {key}")
            return default
        if value % 1 or value < low:
            raise ValueError(f"{key} must be a whole number from {low}, not {self.text(key)}")
        return int(value)


class Dada(Format):
    suffixes = (".dada",)

    def recognise(self, head: bytes, path: Path | None) -> str | None:
        return "a DADA file" if b"HDR_SIZE" in head[:4096] else None

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        stated = options.take(SampleOptions)
        return agreeing_with(stated, _open(path, stated))


def _open(path: Path, options: SampleOptions) -> Recording:
    with path.open("rb") as file:
        raw = file.read(_MAX_HEADER_BYTES)
    try:
        start = _Header(raw).count("HDR_SIZE", low=_MIN_HEADER_BYTES)
    except ValueError as error:
        raise Failure(
            f"{path} is truncated or is not a DADA file: {error}. Copy it again; name raw samples "
            "otherwise, and give --format."
        ) from None
    nbytes = path.stat().st_size - start
    if nbytes < 0:
        raise Failure(f"{path} is truncated inside its {start:,}-byte header. Copy it again.")
    try:
        header = _Header(raw[:start])
        info = _stream_info(path, header, options)
        _check_size(path, header, nbytes, start)
        time_ns = _start_time(header, info)
    except ValueError as error:
        raise Failure(
            f"{path} has no valid DADA header: {error}. Correct it, keeping its length."
        ) from None
    rows = whole_rows(path, nbytes, info)
    return Recording(path, info, [Span(start, rows, time_ns=time_ns, metadata=info.extras)])


def _stream_info(path: Path, header: _Header, options: SampleOptions) -> StreamInfo:
    channels = header.count("NPOL", low=1) * header.count("NCHAN", 1, low=1)
    if channels > MAX_CHANNELS:
        raise ValueError(f"NPOL times NCHAN is more than {MAX_CHANNELS:,}")
    order = header.text("ORDER") or "T"
    if not order.startswith("T") or "T" in order[1:]:
        raise Failure(f"{path} has ORDER {order[:40]!r}. Reorder it so that time is outermost.")
    interval, megahertz = header.number("TSAMP"), header.number("FREQ")
    if interval is not None and interval <= 0:
        raise ValueError("TSAMP must be above 0")
    return StreamInfo(
        _sample_format(path, header, options.datatype),
        channels,
        None if interval is None else float(10**6 / interval),
        {} if megahertz is None else {"frequency": float(megahertz * 10**6)},
    )


def _sample_format(path: Path, header: _Header, asked: SampleFormat | None) -> SampleFormat:
    bits, parts = header.count("NBIT", low=-64), header.count("NDIM")
    if parts not in (1, 2):
        raise ValueError(f"NDIM must be 1 or 2, not {parts}")
    if bits not in _SCALARS:
        raise Failure(f"{path} has NBIT {bits}. Unpack its samples to 8, 16 or 32 bits.")
    domain = "rc"[parts - 1]
    # The header gives only the width, so --format may say what is in those bits.
    if asked and (asked.name[0], asked.scalar.itemsize * 8) == (domain, abs(bits)):
        return asked
    if bits == 32:
        raise BadUsage(
            f"{path} has NBIT 32, which may be floats or integers. Give --format {domain}f32_le "
            f"or {domain}i32_le."
        )
    return SampleFormat.parse(domain + _SCALARS[bits])


def _check_size(path: Path, header: _Header, nbytes: int, start: int) -> None:
    stated = header.count("FILE_SIZE", 0)
    # Writers differ on whether it includes the header and the overlap.
    if stated in (0, nbytes, nbytes + start, nbytes - header.count("OBS_OVERLAP", 0)):
        return
    cause = (
        "it is truncated, or the last of its observation"
        if nbytes < stated
        else "files were joined, or an edit made its header longer than HDR_SIZE"
    )
    raise Failure(
        f"{path} has {nbytes:,} bytes of samples, and FILE_SIZE says {stated:,}: {cause}. Copy it "
        "again or, if it is whole, overwrite that number with zeros."
    )


def _start_time(header: _Header, info: StreamInfo) -> int | None:
    if utc := header.text("UTC_START"):
        try:
            start = Fraction(parse_time(f"{utc[:10]}T{utc[11:]}"))
        except ValueError:
            raise ValueError(f"UTC_START must be yyyy-mm-dd-hh:mm:ss, not {utc[:40]!r}") from None
        start += Fraction(header.count("PICOSECONDS", 0), 1000)
    elif mjd := header.number("MJD_START"):
        start = (mjd - _UNIX_EPOCH_MJD) * 86400 * 10**9
    else:
        return None
    if offset := header.count("OBS_OFFSET", 0):
        interval = header.number("TSAMP")
        if interval is None:
            raise ValueError("it has no TSAMP, without which OBS_OFFSET gives no time")
        start += offset * interval * 1000 / info.row_bytes
    return round(start)
