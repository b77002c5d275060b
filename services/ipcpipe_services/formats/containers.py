"""Files that we know and do not read. Refusing them keeps their headers out of the samples."""

import re
import struct
import zlib
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from ..options import Options
from ..outcome import Failure
from ..source import Source
from ..stopping import Stop
from .base import Format

FORCE_RAW = "If it really is bare samples, give --file-format raw and --format."

_DECOMPRESS = "Decompress it first."
_UNPACK = "Unpack it, and name the recording inside."
# sox rounds and clips floats, and ffmpeg cuts samples to 16 bits unless it is given a codec.
_TO_WAV = (
    "Convert it to WAV with sox. If it holds floats, or sox cannot read it, use "
    "`ffmpeg -i FILE -c:a pcm_f64le NEW.wav`."
)
_RIFX_TO_WAV = "Convert it to WAV with sox."  # ffmpeg 5 leaves each sample's bytes swapped.
_TO_NPY = "Load its samples with a program that reads it, and save them as .npy."
_FETCH = "Download the recording itself."

# What it is, its first bytes, and the remedy. Each pattern fixes 32 bits or more, so noise
# matches it at most once in four thousand million files.
_SIGNATURES = (
    ("a gzip file", rb"\x1f\x8b\x08[\0-\x1f].{4}[\0\x02\x04][\0-\x13\xff]", _DECOMPRESS),
    ("a bzip2 file", rb"BZh[1-9](1AY&SY|\x17rE8P)", _DECOMPRESS),
    ("an xz file", rb"\xfd7zXZ\0", _DECOMPRESS),
    ("an LZMA file", rb"\x5d\0\0..\xff{8}\0", _DECOMPRESS),
    ("a Zstandard file", rb"(\x50\x2a\x4d\x18.{8})?\x28\xb5\x2f\xfd", _DECOMPRESS),
    ("an LZ4 file", rb"(\x04\x22\x4d|\x02\x21\x4c)\x18", _DECOMPRESS),
    ("an lzip file", rb"LZIP\x01", _DECOMPRESS),
    ("an lzop file", rb"\x89LZO\0", _DECOMPRESS),
    ("a zip archive (as .npz files are)", rb"PK(\x03\x04|\x05\x06|\x07\x08)", _UNPACK),
    ("a 7-Zip archive", rb"7z\xbc\xaf\x27\x1c", _UNPACK),
    ("a RAR archive", rb"Rar!\x1a\x07", _UNPACK),
    ("a tar archive", rb".{257}ustar[\0 ]", _UNPACK),
    ("a MATLAB MAT file", rb"MATLAB \d\.\d MAT-file", _TO_NPY),
    ("an HDF5 file", rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n\x1a\n", _TO_NPY),
    ("a netCDF file", rb"CDF[\x01\x02\x05].{4}\0\0\0[\0\n]", _TO_NPY),
    ("a FITS file", rb"SIMPLE  = ", _TO_NPY),
    ("a GUPPI raw file", rb"([A-Z][A-Z0-9_ -]{7}=[ -~]{71}){2}", _TO_NPY),
    ("a Mark 5B file", rb"\xed\xde\xad\xab|.{1,10015}?\xed\xde\xad\xab.{10012}\xed\xde", _TO_NPY),
    ("a file of LWA frames", rb"\xde\xc0\xde\x5c", _TO_NPY),
    ("a file of SPEAD packets", rb"\x53\x04(\x02\x06|\x03\x05)\0\0", _TO_NPY),
    ("a file of VITA-49 frames", rb"VRLP", _TO_NPY),
    ("a MIDAS BLUE file", rb"BLUE(EEEI|IEEE)", _TO_NPY),
    ("a GNU Radio file with headers", rb"[\x07\t]\x07\x02\0.{1,200}\x02\0\x07rx_rate", _TO_NPY),
    ("a SatDump ZIQ file", rb"ZIQ_[\0\x01]|ZIQ2", _TO_NPY),
    ("a LabVIEW TDMS file", rb"TDSm.\0\0\0", _TO_NPY),
    ("a Tektronix recording", rb"Tektronix RSA|<DataFile ", _TO_NPY),
    ("a Rohde & Schwarz waveform", rb"\{TYPE: ?SM", _TO_NPY),
    ("a Parquet or Arrow file", rb"PAR1\x15|ARROW1", _TO_NPY),
    ("a Python pickle", rb"\x80[\x04\x05]\x95...\0{5}[\x8c\](}]", _TO_NPY),
    ("an image", rb"\x89PNG\r\n|\xff\xd8\xff[\xe0\xe1]..(JFIF|Exif)|II\*\0|MM\0\*", _TO_NPY),
    ("a video", rb"RIFF....AVI |YUV4MPEG2 |LUCAM-RECORDER", _TO_NPY),
    ("a FLAC file", rb"fLaC[\0\x80]\0\0", _TO_WAV),
    ("an Ogg file", rb"OggS\0", _TO_WAV),
    ("an AIFF file", rb"FORM....AIF[FC]", _TO_WAV),
    ("a Sun AU file", rb"\.snd\0\0|dns\...\0\0", _TO_WAV),
    ("a CAF file", rb"caff\0\x01", _TO_WAV),
    ("a Wave64 file", rb"riff\x2e\x91\xcf\x11", _TO_WAV),
    ("a big-endian RIFX file", rb"RIFX....WAVE", _RIFX_TO_WAV),
    ("a WavPack file", rb"wvpk.....\x04", _TO_WAV),
    ("a SoX or NIST sound file", rb"\.SoX|XoS\.|NIST_1A", _TO_WAV),
    ("a sound file with an ID3 tag, such as MP3", rb"ID3[\x02-\x04]\0", _TO_WAV),
    ("an MP4 or Matroska file", rb"\0\0..ftyp|\x1a\x45\xdf\xa3", _TO_WAV),
    ("an rtl_tcp stream", rb"RTL0\0\0\0", "Cut off its greeting with `tail -c +13`."),
    ("a Git LFS pointer", rb"version https://git-lfs", _FETCH),
    ("a web page", rb"(?i)\s{0,9}<(!doctype html|html[ >])", _FETCH),
)
# For what has no signature, or may be too short to show it.
_SUFFIXES = {
    ".m5b": ("Mark 5B", _TO_NPY),
    ".m4": ("Mark 4", _TO_NPY),
    ".vrt": ("VITA-49 packets", _TO_NPY),
    ".csv": ("a table in text", _TO_NPY),
    ".mp3": ("MP3", _TO_WAV),
    ".z": ("a compressed file", _DECOMPRESS),
    ".br": ("a compressed file", _DECOMPRESS),
    ".tar": ("a tar archive", _UNPACK),
}
_SIGNATURE_BYTES = 4096  # Enough for these, and for the formats that we read.
_VDIF_FRAMES = 64


@dataclass(frozen=True)
class Container(Format):
    what: str
    remedy: str

    def open(self, path: Path, options: Options, stop: Stop) -> Source:
        raise Failure(
            f"{path} is {self.what}, which ipcpipe does not read. {self.remedy} {FORCE_RAW}"
        )


def container_of(head: bytes, path: Path | None) -> Container | None:
    for what, pattern, remedy in _SIGNATURES:
        if re.match(pattern, head, re.DOTALL):
            return Container(what, remedy)
    if head[20:24] in (b"\x10\0\0\0", b"\x18\0\0\0") and head[28:32] == _crc(head[:28]):
        return Container("an SDRangel .sdriq file", _TO_NPY)
    if path and (named := _SUFFIXES.get(path.suffix.lower())):
        return Container(f"named as {named[0]}", named[1])
    return None


def bytes_to_tell(head: bytes) -> int:
    """How much of a stream that starts with `head` shows whether it is bare samples."""
    return max(_SIGNATURE_BYTES, *(_vdif_frame_bytes(head, at) + 48 for at in (0, 8)))


def is_vdif(head: bytes) -> bool:
    return _is_vdif(head, 0) or _is_vdif(head, 8)  # Saved from UDP, a frame follows its number.


def _crc(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def _vdif_frame_bytes(head: bytes, at: int) -> int:
    """0 unless a VDIF header could start there."""
    word = int.from_bytes(head[at + 8 : at + 12], "little")
    version, nbytes = word >> 29, 8 * (word & 0xFFFFFF)
    return nbytes if version <= 1 and 40 <= nbytes < 1 << 17 else 0


def _is_vdif(head: bytes, prefix: int) -> bool:
    """VDIF has no signature. Its headers come at the distance that they state, agree on the
    layout, and count the frames of each thread."""
    nbytes = _vdif_frame_bytes(head, prefix)
    if not nbytes or head[prefix + 8 : prefix + 12] in head[prefix + 32 : prefix + nbytes][:512]:
        return False  # A level signal repeats the supposed length everywhere.
    starts = range(prefix, len(head) - 15, prefix + nbytes)[:_VDIF_FRAMES]
    headers = [struct.unpack_from("<4I", head, start) for start in starts]
    steps = sum(_vdif_follows(*pair) for pair in pairwise(headers))
    return steps > 0 and 2 * steps >= len(headers) - 1  # Some frames may be lost or damaged.


def _vdif_follows(before: tuple[int, ...], after: tuple[int, ...]) -> bool:
    if before[2] != after[2] or (before[3] ^ after[3]) >> 26 or (before[1] ^ after[1]) >> 24:
        return False
    seconds = (after[0] & 0x3FFFFFFF) - (before[0] & 0x3FFFFFFF)
    frames = after[1] - before[1]
    if seconds == 1:
        return not after[1] & 0xFFFFFF
    is_another_thread = before[3] >> 16 != after[3] >> 16 and not (before[3] ^ after[3]) & 0xFFFF
    return not seconds and (frames == 1 or (is_another_thread and abs(frames) <= 1))
