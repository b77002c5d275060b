"""Opening a filterbank: a row is one spectrum of each IF, which is usually a polarisation."""

from fractions import Fraction
from pathlib import Path
from typing import Any

from ...options import SampleOptions
from ...outcome import BadUsage, Failure
from ...samples import MAX_CHANNELS, SampleFormat, StreamInfo
from ...terminal import log
from ..joined import OneHeader
from ..mjd import mjd_to_ns
from ..recording import Recording, Span
from .band import band_of
from .header import is_header, read_header

_DATATYPES = {8: "ru8", 16: "ru16_le", 32: "rf32_le"}
_SPECTRA = (0, 1, 6)  # Values of `data_type`: unspecified, filterbank, dedispersed sub-bands.
_TIME_SERIES = 2

_Keys = dict[str, Any]


def open_filterbank(path: Path, options: SampleOptions) -> Recording:
    keys, start = read_header(path)
    channels, band = _channels(path, keys), band_of(keys)
    datatype = _sample_format(path, keys, options.datatype)
    info = StreamInfo(datatype, channels, _sample_rate(keys), band | {"filterbank": keys})
    if info.sample_rate is None and options.sample_rate is None:
        log.warning("%s has no valid tsamp, so its rate is unknown. Give --sample-rate", path)
    rows, rest = divmod(path.stat().st_size - start, info.row_bytes)
    if rest:
        log.warning("%s was cut short. Leaving out %d bytes after its last whole row", path, rest)
    if keys.get("nsamples", 0) not in (0, rows):
        log.warning("%s has %d rows, and its nsamples says %d", path, rows, keys["nsamples"])
    tuning = {"frequency": band["frequency"]} if "frequency" in band else {}
    span = Span(start, rows, time_ns=_start_time(path, keys), metadata=tuning)
    return OneHeader(path, info, span, is_header)


def _channels(path: Path, keys: _Keys) -> int:
    kind = keys.get("data_type", 1)
    if "fchannel" in keys:
        bins = keys.get("nchans", len(keys["fchannel"]))
    else:
        bins = keys.get("nchans", 1 if kind == _TIME_SERIES else 0)
    if kind not in _SPECTRA and (kind, bins) != (_TIME_SERIES, 1):
        raise Failure(
            f"{path} is a SIGPROC file of data_type {kind} with nchans {bins}, which is neither a "
            "filterbank nor one time series. Read the filterbank that it was made from."
        )
    ifs = keys.get("nifs", 1)
    if min(bins, ifs) < 1 or "nbits" not in keys:
        raise Failure(
            f"{path} has no valid SIGPROC filterbank header: it needs nbits, and nchans and nifs "
            "of 1 or more. Copy or save it again."
        )
    if bins * ifs > MAX_CHANNELS:
        raise Failure(
            f"{path} is a SIGPROC filterbank of {bins * ifs:,} channels, counting each IF, and the "
            f"limit is {MAX_CHANNELS:,}. Save a part of its band."
        )
    return int(bins * ifs)


def _sample_format(path: Path, keys: _Keys, asked: SampleFormat | None) -> SampleFormat:
    bits, signed = keys["nbits"], keys.get("signed", 0)
    if bits not in _DATATYPES:
        raise Failure(
            f"{path} is a SIGPROC filterbank of {bits}-bit samples, which ipcpipe does not unpack. "
            "Save it with nbits 8, 16 or 32."
        )
    usual = SampleFormat.parse(_DATATYPES[bits])
    as_signed = SampleFormat.parse(usual.name.replace("u", "i"))
    # Most writers of signed samples have no key to say so.
    if asked in (usual, as_signed):
        return asked
    if signed > 0 and usual != as_signed:
        raise BadUsage(
            f"{path} is a SIGPROC filterbank with signed={signed}, which is unsigned to SIGPROC "
            f"and signed to other programs. Give --format {usual.name} or {as_signed.name}."
        )
    return as_signed if signed else usual


def _sample_rate(keys: _Keys) -> float | None:
    interval = keys.get("tsamp") or 0
    if not 1e-100 < interval < 1e100:
        return None
    # Dividing twice may turn 48000 into 47999.99999999999.
    rounded = float(f"{1 / interval:.14g}")
    return rounded if 1 / rounded == interval else 1 / interval


def _start_time(path: Path, keys: _Keys) -> int | None:
    if not (mjd := keys.get("tstart")):
        return None
    # A float holds an MJD only to 0.6 microseconds.
    time_ns = 1000 * round(mjd_to_ns(Fraction(mjd)) / 1000)
    if keys.get("barycentric") or keys.get("pulsarcentric"):
        cause = "is not UTC at the telescope, since its samples were moved to another frame"
    elif abs(time_ns) >= 2**63:
        cause = "is not an MJD between the years 1678 and 2262"
    else:
        return time_ns
    log.warning("the tstart of %s %s. Its rows have no time without --start-time", path, cause)
    return None
