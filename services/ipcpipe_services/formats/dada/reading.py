"""Opening a DADA file: what its samples are, and when and where they were taken."""

from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from ...options import SampleOptions
from ...outcome import Failure
from ...samples import StreamInfo
from ...terminal import log
from ..columns import ColumnReader, Heaps
from ..joined import OneHeader
from ..mjd import mjd_to_ns
from ..recording import Recording, Span
from .extent import Extent
from .header import MAX_BYTES, BadHeader, Header, is_header, stated_size
from .layout import ROW_ORDER, Layout, sample_format


@dataclass(frozen=True)
class Settings:
    order: str | None
    heap_rows: int | None
    hdr_size: int | None
    file_size: int | None


def open_dada(path: Path, settings: Settings, options: SampleOptions) -> Recording:
    try:
        return _open(path, settings, options)
    except BadHeader as error:
        raise Failure(
            f"{path} has no valid DADA header: {error}. Correct it, keeping its length."
        ) from None


def _open(path: Path, settings: Settings, options: SampleOptions) -> Recording:
    with path.open("rb") as file:
        head = file.read(MAX_BYTES)
    start = settings.hdr_size or _header_bytes(path, head)
    nbytes = path.stat().st_size - start
    if nbytes < 0:
        raise Failure(f"{path} is truncated inside its {start:,}-byte header. Copy it again.")
    header = Header(head[:start])
    if not settings.hdr_size:
        header.text("HDR_SIZE")  # Refuses a second one that differs.

    layout = Layout(path, header, settings.order, settings.heap_rows)
    rate, tuning = _sample_rate(header), _tuning(header)
    info = StreamInfo(
        sample_format(path, header, options.datatype),
        layout.channels,
        None if rate is None else float(rate),
        tuning | _bandwidth(path, header) | {"dada": header.metadata},
    )
    heaps = layout.heaps(info)
    if heaps or settings.order:
        info = replace(info, extras=info.extras | {ROW_ORDER: layout.row_order})
    _check_rows(path, header, info)

    file_size = header.file_size() if settings.file_size is None else settings.file_size
    overlap = header.count("OBS_OVERLAP", 0)
    extent = Extent(path, head, start, bool(settings.hdr_size), nbytes, file_size, overlap)
    if heaps:
        nbytes = extent.whole_bytes(heaps.nbytes, f"heap of {heaps.rows:,} rows")
    else:
        nbytes = extent.whole_bytes(info.row_bytes, f"row of {info.channels} x {info.format.name}")

    time_ns = _start_time(path, header, info.row_bytes, rate or options.sample_rate)
    span = Span(start, nbytes // info.row_bytes, time_ns=time_ns, metadata=tuning)
    return _Samples(path, info, span, extent, heaps)


def _header_bytes(path: Path, head: bytes) -> int:
    if (size := stated_size(head)) is not None:
        return size
    if is_header(head):
        raise Failure(
            f"{path} is truncated, or its DADA header has no HDR_SIZE. Give the header's length, "
            "which is usually 4096: --file-format dada:hdr-size=4096."
        )
    raise Failure(
        f"{path} is truncated or is not a DADA file: it has no HDR_SIZE. Copy it again or, if it "
        "holds nothing but samples, give --file-format raw and --format."
    )


def _sample_rate(header: Header) -> Fraction | None:
    interval = header.number("TSAMP")
    if interval is not None and interval <= 0:
        raise BadHeader("TSAMP must be above 0")
    return None if interval is None else 10**6 / interval


def _tuning(header: Header) -> dict[str, Any]:
    megahertz = header.number("FREQ")
    return {} if megahertz is None else {"frequency": float(megahertz * 10**6)}


def _bandwidth(path: Path, header: Header) -> dict[str, Any]:
    if any(value.startswith("-") for value in header.words("BW")):
        log.warning(
            "%s has a negative BW, so it is a lower sideband. Its samples are sent as they are, "
            "and their spectrum is mirrored about FREQ",
            path,
        )
    megahertz = header.hint("BW")
    return {"bandwidth": float(megahertz * 10**6)} if megahertz else {}


def _check_rows(path: Path, header: Header, info: StreamInfo) -> None:
    """Other keys imply the size of a row too, and may show an axis that the header leaves out."""
    stated = header.hint("BYTES_PER_SECOND")
    if stated and info.sample_rate:
        implied = float(stated) / info.sample_rate
        if abs(implied / info.row_bytes - 1) > 0.1:
            log.warning(
                "%s has rows of %d bytes by NBIT, NDIM, NPOL and NCHAN, but of %.6g by "
                "BYTES_PER_SECOND and TSAMP. Going by the first",
                *(path, info.row_bytes, implied),
            )
    offset = header.hint("OBS_OFFSET")
    if offset and offset % info.row_bytes:
        log.warning(
            "%s has an OBS_OFFSET that is not a whole number of %d-byte rows. If it starts inside "
            "a row, its channels are mixed up",
            *(path, info.row_bytes),
        )


def _start_time(
    path: Path, header: Header, row_bytes: int, rate: Fraction | float | None
) -> int | None:
    start = header.utc_start()
    if start is None:
        if not (mjd := header.number("MJD_START")):
            return None
        start = mjd_to_ns(mjd)
    elif (mjd := header.hint("MJD_START")) and abs(apart := mjd_to_ns(mjd) - start) > 10**6:
        log.warning("%s has an MJD_START %.4g s from UTC_START, which is used", path, apart / 1e9)
    if offset := header.count("OBS_OFFSET", 0):
        if rate is None:
            raise Failure(
                f"{path} has no TSAMP, without which OBS_OFFSET gives no time. Give --sample-rate."
            )
        start += Fraction(offset * 10**9, row_bytes) / Fraction(rate)
    return round(start)


class _Samples(OneHeader):
    def __init__(
        self, path: Path, info: StreamInfo, span: Span, extent: Extent, heaps: Heaps | None
    ) -> None:
        super().__init__(path, info, span, None if extent.is_as_stated else is_header)
        self._columns = heaps and ColumnReader(self.read_bytes, span.start_byte, span.rows, heaps)

    def read_rows(self, out: Any, span: Span, first: int) -> None:
        if self._columns:
            self._columns.read_rows(out, first)
        else:
            super().read_rows(out, span, first)
