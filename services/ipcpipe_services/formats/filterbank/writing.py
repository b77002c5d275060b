"""Writing a filterbank, with only the keys that every reader knows."""

from fractions import Fraction
from pathlib import Path
from typing import Any

from ...frequency_axis import FrequencyAxis
from ...samples import MAX_CHANNELS, StreamInfo
from ...terminal import log
from ..mjd import ns_to_mjd
from ..plain import PlainEncoding
from ..writing import CannotHold, Capture
from .band import UNKNOWN_FOFF, band_of
from .header import fits, packed

# What a filterbank source or the user may say, which does not depend on the samples.
_KEPT = (
    *("source_name", "rawdatafile", "telescope_id", "machine_id", "nbeams", "ibeam"),
    *("src_raj", "src_dej", "az_start", "za_start"),
)
_DEFAULTS = {"source_name": "unknown", "telescope_id": 0, "machine_id": 0}  # 0 names none.


class FilterbankEncoding(PlainEncoding):
    needs_time = True
    holds_frequency = True

    def __init__(self, info: StreamInfo, path: Path) -> None:
        super().__init__(info)
        rate = _checked_rate(info)
        source = info.extras.get("filterbank")
        source = source if isinstance(source, dict) else {}
        source = {key: value for key, value in source.items() if fits(key, value)}
        own = {key: info.extras[key] for key in _KEPT if key in info.extras}
        for key in [key for key in own if not fits(key, own[key])]:
            log.warning("%s has no %s: a filterbank cannot hold %.80r", path, key, own.pop(key))
        ifs = _ifs(info, source)
        self._keys: dict[str, Any] = {
            **_DEFAULTS,
            **{key: source[key] for key in _KEPT if key in source},
            **own,
            "data_type": 1,
            "nchans": info.channels // ifs,
            "nifs": ifs,
            "nbits": 8 * info.format.scalar.itemsize,
            "tsamp": 1 / rate,
        }
        self._source = source
        axis = FrequencyAxis.stated_in(info.extras, self._keys["nchans"])
        self._axis = axis if axis and axis.in_hertz else None
        self._keys["foff"] = self._channel_step(path)
        if "frequency" not in info.extras:
            log.warning(
                "the stream has no frequency, so fch1 in %s is 0. Give the producer --frequency",
                path,
            )
        self._first: Capture | None = None
        self._header = b""

    def header(self, first: Capture, rows: int) -> bytes:
        if first is not self._first:
            assert first.time_ns is not None
            start = float(ns_to_mjd(Fraction(first.time_ns)))
            keys = self._keys | {"fch1": self._first_channel(first.frequency), "tstart": start}
            self._first, self._header = first, packed(keys)
        return self._header

    def _channel_step(self, path: Path) -> float:
        if self._axis:
            return self._axis.step / 1e6
        width, bins = self.info.extras.get("bandwidth"), self._keys["nchans"]
        if not (width and fits("foff", width)):
            log.warning(
                "the stream has no bandwidth, so foff in %s is a stand-in, of a millihertz. To "
                "set it, give the producer --metadata bandwidth=HZ, negative if the highest "
                "channel is first",
                path,
            )
            return UNKNOWN_FOFF
        if band_of(self._source | {"nchans": bins}).get("bandwidth") == width:
            return float(self._source["foff"])
        return float(width / bins / 1e6)

    def _first_channel(self, centre: float | None) -> float:
        keys = self._keys
        if centre is None:
            return 0.0
        if self._axis:
            return (centre + self._axis.first) / 1e6
        own = self._source.get("fch1")
        if own and band_of(keys | {"fch1": own}).get("frequency") == centre:
            return float(own)
        step = 0 if keys["foff"] == UNKNOWN_FOFF else keys["foff"]
        return float(centre / 1e6 - step * (keys["nchans"] - 1) / 2)


def _checked_rate(info: StreamInfo) -> float:
    if info.format.name.partition("_")[0] not in ("ru8", "ru16", "rf32"):
        raise CannotHold(
            f"holds {info.format.name}, and a filterbank holds only powers, as ru8, ru16_le or "
            f"rf32_le. Record it to {'.sigmf-data' if info.format.is_sigmf else '.npy'}."
        )
    if info.channels > MAX_CHANNELS or len(info.row_shape) > 2:
        raise CannotHold(
            f"has rows of the shape {info.row_shape}, and a filterbank's are (channels,) or (IFs, "
            f"channels), with up to {MAX_CHANNELS:,} numbers. Record it to .npy."
        )
    if info.sample_rate is None:
        raise CannotHold(
            "has no sample rate, which a filterbank needs. Give its producer --sample-rate, in "
            "spectra a second, or record it to .sigmf-data."
        )
    return info.sample_rate


def _ifs(info: StreamInfo, source: dict[str, Any]) -> int:
    if len(info.row_shape) == 2:
        return info.row_shape[0]
    ifs: int = source.get("nifs", 1)
    return ifs if ifs > 0 and ifs * source.get("nchans", 0) == info.channels else 1
