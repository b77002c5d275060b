"""A SIGPROC header: keys and their values, where only a key's name tells its value's length."""

import io
import math
import struct
from pathlib import Path
from typing import Any

from ...outcome import Failure

_MAX_BYTES = 2 << 20  # Room for a table of 65,536 frequencies.
_MAX_KEY_BYTES, _MAX_TEXT_BYTES = 80, 4096  # Writers put whole paths in `rawdatafile`.
_MAX_FREQUENCIES = 32_768  # As many as fit in a ring's metadata.
_START, _BIG_ENDIAN_START = (struct.pack(f"{order}i", 12) + b"HEADER_START" for order in "<>")
_KEYS = {
    "<i": "telescope_id machine_id data_type barycentric pulsarcentric nbits nsamples nchans nifs "
    "nbeams ibeam nbins",
    "<d": "az_start za_start src_raj src_dej tstart tsamp fch1 foff fchannel refdm period",
    "<q": "npuls",
    "<b": "signed",
    "text": "source_name rawdatafile",
    "mark": "FREQUENCY_START FREQUENCY_END",
}
_TYPES = {key: kind for kind, keys in _KEYS.items() for key in keys.split()}


def is_header(head: bytes) -> bool:
    return head.startswith((_START, _BIG_ENDIAN_START))


def fits(key: str, value: Any) -> bool:
    """Whether every reader takes this value for this key."""
    match _TYPES.get(key):
        case "text":
            text = str(value) if type(value) in (str, int) else ""
            return 0 < len(text) <= _MAX_KEY_BYTES and text.isascii() and "HEADER_END" not in text
        case "<i":
            return type(value) is int and abs(value) < 2**31
        case "<d":
            return key != "fchannel" and type(value) in (int, float) and abs(value) < 1e100
    return False


def packed(keys: dict[str, Any]) -> bytes:
    fields = [_START]
    for key, value in keys.items():
        kind = _TYPES[key]
        fields += [
            _string(key),
            _string(str(value)) if kind == "text" else struct.pack(kind, value),
        ]
    return b"".join([*fields, _string("HEADER_END")])


def _string(text: str) -> bytes:
    return struct.pack("<i", len(text)) + text.encode("ascii")


def read_header(path: Path) -> tuple[dict[str, Any], int]:
    """Its keys, and its length. `fchannel` is a list, and a value that is not finite is None."""
    with path.open("rb") as file:
        head = file.read(_MAX_BYTES)
    if head.startswith(_BIG_ENDIAN_START):
        raise Failure(f"{path} is a big-endian SIGPROC filterbank. Save it as little-endian.")
    if not _START.startswith(head[: len(_START)]):
        raise Failure(
            f"{path} does not start as a SIGPROC filterbank does. If it holds nothing but "
            "samples, give --file-format raw, --format and --channels."
        )
    rest = io.BytesIO(head)
    rest.seek(len(_START))
    try:
        return _keys(path, rest), rest.tell()
    except ValueError as error:
        raise Failure(
            f"{path} has a truncated or damaged SIGPROC filterbank header: {error}. Copy it again."
        ) from None


def _keys(path: Path, rest: io.BytesIO) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    while (key := _text(rest, _MAX_KEY_BYTES)) != "HEADER_END":
        kind = _TYPES.get(key)
        if kind is None:
            raise Failure(
                f"{path} has {key!r} in its SIGPROC filterbank header, which is not a key that "
                "ipcpipe knows, so the length of its value is unknown. Save it without that key."
            )
        if kind == "mark":
            continue
        value = _text(rest, _MAX_TEXT_BYTES) if kind == "text" else _number(rest, kind)
        if key == "fchannel":
            keys.setdefault(key, []).append(value)
            if len(keys[key]) > _MAX_FREQUENCIES:
                raise Failure(
                    f"{path} is a SIGPROC filterbank that lists more than {_MAX_FREQUENCIES:,} "
                    "frequencies. Save a part of its band."
                )
        elif keys.setdefault(key, value) != value:
            if kind != "text":
                raise ValueError(f"{key} is both {keys[key]} and {value}")
            keys[key] = value
    return keys


def _number(rest: io.BytesIO, layout: str) -> Any:
    (value,) = struct.unpack(layout, _take(rest, struct.calcsize(layout)))
    return value if math.isfinite(value) else None


def _text(rest: io.BytesIO, limit: int) -> str:
    length = _number(rest, "<i")
    if not 0 <= length <= limit:
        raise ValueError(f"a string before byte {rest.tell():,} claims {length:,} bytes")
    return _take(rest, length).rstrip(b"\0 ").decode(errors="replace")


def _take(rest: io.BytesIO, count: int) -> bytes:
    data = rest.read(count)
    if len(data) < count:
        raise ValueError(f"it has no HEADER_END in {len(rest.getbuffer()):,} bytes")
    return data
