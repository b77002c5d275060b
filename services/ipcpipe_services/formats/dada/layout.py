"""How a DADA file's samples lie: what ORDER says, and what INSTRUMENT implies in spite of it."""

import math
import re
from pathlib import Path

from ...outcome import BadUsage, Failure
from ...samples import MAX_CHANNELS, SampleFormat, StreamInfo
from ..columns import Heaps
from .header import DATATYPE_KEY, BadHeader, Header

ROW_ORDER = "dada_order"  # In a ring's metadata, where the header's ORDER is not its rows'.
_SCALARS = {8: "i8", 16: "i16", 32: "i32", -32: "f32", -64: "f64"}
# A beam's header may count the antennas that were summed, so these are axes only if ORDER says so.
_OPTIONAL_AXES = {"A": "NANT", "S": "NANT", "B": "NBEAM"}

# By INSTRUMENT, NBIT and NDIM: the order within a heap, and its rows.
_KNOWN_HEAPS = {("MKBF", 8, 2): ("PFT", 256), ("CASPSR", 8, 1): ("PT", 4)}
# These store packets or heaps as they came, and no key says so.
_OWN_LAYOUT = re.compile(r"MKBF.*|CASPSR|APSR|BPSR|KPSR|MEERKAT|SKA1|LOWCBF|MIDCBF")
# So does Parkes' wide-band receiver at 16 bits, in offset binary. At 8 bits it is plain.
_WIDE_BAND = ("UWB", "MEDUSA", "APOLLO")


def sample_format(path: Path, header: Header, asked: SampleFormat | None) -> SampleFormat:
    bits, parts = header.count("NBIT", low=-64), header.count("NDIM")
    if parts not in (1, 2):
        raise BadHeader(f"NDIM must be 1 or 2, not {parts}")
    if bits in (32, 64) and header.words(DATATYPE_KEY) == [f"{'RC'[parts - 1]}F{bits}_LE"]:
        bits = -bits
    if bits not in _SCALARS:
        raise Failure(
            f"{path} has NBIT {bits}, which ipcpipe does not unpack. Unpack its samples to 8 or 16 "
            "bits, and set NBIT, FILE_SIZE and OBS_OFFSET to match."
        )
    domain, order = "rc"[parts - 1], "_be" if header.words("ENDIAN") == ["BIG"] else "_le"
    # The header gives only the width, so --format may say what is in those bits.
    if asked and (asked.name[0], asked.scalar.itemsize * 8) == (domain, abs(bits)):
        return asked
    if bits == 32 and header.words(DATATYPE_KEY) != [f"{domain.upper()}I32_LE"]:
        raise BadUsage(
            f"{path} has NBIT 32, which may be floats or integers. Give --format "
            f"{domain}f32{order} or {domain}i32{order}."
        )
    encoding = header.words("ENCODING")
    is_offset = encoding == ["OFFSETBINARY"] if encoding else _is_wide_band(header)
    scalar = _SCALARS[bits].replace("i", "u") if is_offset else _SCALARS[bits]
    return SampleFormat.parse(domain + scalar + order)


def implies_layout(header: Header) -> bool:
    name = _instrument(header)
    return _is_wide_band(header) if name in _WIDE_BAND else bool(name)


def _is_wide_band(header: Header) -> bool:
    return _instrument(header) in _WIDE_BAND and header.count("NBIT", low=-64) == 16


def _instrument(header: Header) -> str:
    """Of a repeated key, the value that would change the layout."""
    names = [name.split()[0].strip("'\"") for name in header.words("INSTRUMENT")]
    return next((name for name in names if name in _WIDE_BAND or _OWN_LAYOUT.fullmatch(name)), "")


class Layout:
    """`order` and `heap_rows` are the user's, who outranks the header."""

    def __init__(
        self, path: Path, header: Header, order: str | None, heap_rows: int | None
    ) -> None:
        self._path, self._header = path, header
        self._heap_rows, self._is_users = heap_rows, order is not None
        self._order = order or header.text("ORDER") or "T"
        self._cause = f"ORDER {self._order[:40]!r}"
        self._sizes = {"P": header.count("NPOL", low=1), "F": header.count("NCHAN", 1, low=1)}
        for axis, key in _OPTIONAL_AXES.items():
            if axis in self._order:
                self._sizes[axis] = header.count(key, 1, low=1)
        self.channels = math.prod(self._sizes.values())

    @property
    def row_order(self) -> str:
        """The ORDER of the samples once they are in rows."""
        return "T" + self._order.replace("T", "")

    @property
    def is_in_rows(self) -> bool:
        outer, time, _ = self._around_time()
        return self.channels == 1 or bool(time and not outer)

    def _around_time(self) -> tuple[str, str, str]:
        # An axis of length 1 is no axis, wherever ORDER puts it.
        axes = "".join(axis for axis in self._order if self._sizes.get(axis) != 1)
        outer, time, inner = axes.rpartition("T")
        return outer.lstrip("T"), time, inner

    def heaps(self, info: StreamInfo) -> Heaps | None:
        """None if the file is in rows already."""
        if self.channels > MAX_CHANNELS:
            raise Failure(
                f"{self._path} has {self.channels:,} channels, counting each polarisation, and the "
                f"limit is {MAX_CHANNELS:,}. Save a part of its band."
            )
        if self.channels > 1 and not self._is_users:
            self._follow_instrument()
        outer, time, inner = self._around_time()
        if self.is_in_rows:
            if self._heap_rows not in (None, 1) and self.channels > 1:
                raise BadUsage(
                    f"{self._path} has no heaps in {self._cause}. Leave out heap-rows, or give the "
                    "order within a heap too, such as order=FPT."
                )
            return None
        is_whole = sorted(outer + inner) == sorted(a for a, n in self._sizes.items() if n > 1)
        if not (time and is_whole):
            raise Failure(
                f"{self._path} has {self._cause}, which does not say where time and each channel "
                f"lie. {_SAY_THE_LAYOUT}"
            )
        if self._heap_rows is None:
            raise Failure(
                f"{self._path} has {self._cause}, so time is not outermost, and no key says after "
                "how many samples the next channel starts. Give that number: --file-format "
                f"dada:order={self._order[:40]},heap-rows=N."
            )
        columns = math.prod(self._sizes[axis] for axis in outer)
        heaps = Heaps(self._heap_rows, (columns,), info.row_bytes // columns)
        if not self._is_users:
            self._check_start(heaps)
        return heaps

    def _follow_instrument(self) -> None:
        header, name = self._header, _instrument(self._header)
        if not implies_layout(header):
            return
        self._cause = f"INSTRUMENT {name[:40]}"
        known = _KNOWN_HEAPS.get((name, header.count("NBIT", low=-64), header.count("NDIM")))
        if known is None:
            raise Failure(
                f"{self._path} has {self._cause}, which lays out these samples in a way of its "
                f"own that the header does not state. {_SAY_THE_LAYOUT}"
            )
        self._order, self._heap_rows = known[0], self._heap_rows or known[1]

    def _check_start(self, heaps: Heaps) -> None:
        if self._header.count("OBS_OFFSET", 0) % heaps.nbytes:
            raise Failure(
                f"{self._path} has {self._cause}, and its OBS_OFFSET is not a whole number of "
                f"{heaps.nbytes:,}-byte heaps. Only if its samples do start with a heap, give "
                f"--file-format dada:order={self._order[:40]},heap-rows={heaps.rows}."
            )


_SAY_THE_LAYOUT = (
    "If you know the layout, give it: --file-format dada:order=TFP where time is outermost, or "
    "such as dada:order=FPT,heap-rows=N where each channel has N samples in a row."
)
