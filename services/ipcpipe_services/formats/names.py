"""What recorders put in the names of their files: frequency, sample rate and start time."""

import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from ..options import Options
from ..terminal import log
from ..timestamps import format_time, parse_time

_DATE = r"(?P<Y>\d{4})-?(?P<M>\d\d)-?(?P<D>\d\d)"
_CLOCK = r"(?P<h>\d\d)[_:]?(?P<m>\d\d)[_:]?(?P<s>\d\d)"
_NUMBER = r"\d{1,12}(?:\.\d{1,9})?"
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}

# The recorder, the datatype that it implies, and its names. A time is in a pattern only if that
# recorder writes UTC, and a frequency only if it is the centre of I and Q: audio has none.
_RECORDERS = (
    ("Gqrx", "cf32_le", rf"gqrx_{_DATE}_{_CLOCK}_(?P<hz>\d+)_(?P<rate>\d+)_fc(?![a-z])"),
    ("SDR++", None, r"baseband_(?P<hz>\d+)Hz(?![a-z])"),
    ("KiwiSDR", None, rf"{_DATE}T{_CLOCK}Z_(?P<khz>\d+\.\d+)_iq(?![a-z])"),
    ("KiwiSDR", None, rf"{_DATE}T{_CLOCK}Z_(?P<hz>\d+)(_.+)?_iq(?![a-z])"),
    ("KiwiSDR", None, rf"{_DATE}T{_CLOCK}Z_{_NUMBER}(_.+)?_[a-z]{{2,4}}\.wav"),
    ("SDR#", None, rf"SDRSharp_{_DATE}_{_CLOCK}Z_((?P<hz>\d+)Hz|(?P<khz>\d+)kHz)_IQ"),
    ("HDSDR", None, rf"HDSDR_{_DATE}_{_CLOCK}Z_(?P<khz>\d+)kHz_RF"),
    ("SDRangel", None, rf"_{_DATE}T{_CLOCK}_(?P<ms>\d{{3}})\.wav$"),
    ("SDRuno", None, rf"SDRuno_{_DATE}_{_CLOCK}Z_(?P<khz>\d+)kHz"),
)
# rtl_433 reads these words anywhere in a name. A lone 40m is more likely a band in metres.
_FREQUENCY_WORD = re.compile(rf"({_NUMBER})(?:((?-i:M))|([kmg]?)hz)", re.I | re.A)
_RATE_WORD = re.compile(rf"({_NUMBER})(?:(k)|([kmg]?)sps)", re.I | re.A)
# In 433_92M and 433,92M the fraction would pass for the whole.
_SPLIT_NUMBER = re.compile(r"(?<![a-z\d])\d{1,4}[_,]\d+(m|[kmg]hz|[kmg]sps)(?![a-z])", re.I)


@dataclass(frozen=True)
class Named:
    """What a file's name says. None stands for what it does not."""

    recorder: str = ""
    datatype: str | None = None
    sample_rate: float | None = None
    frequency: float | None = None
    time_ns: int | None = None


@dataclass(frozen=True)
class _Overriding:
    format: object = None
    sample_rate: object = None
    frequency: object = None
    start_time: object = None


def read_name(path: Path) -> Named:
    for recorder, datatype, pattern in _RECORDERS:
        if found := re.search(pattern, path.name, re.I | re.A):
            parts = {key: value for key, value in found.groupdict().items() if value}
            frequency = _scaled(parts.get("hz"), "") or _scaled(parts.get("khz"), "k")
            rate = _scaled(parts.get("rate"), "")
            return Named(recorder, datatype, rate, frequency, _time_of(path, parts))
    return _read_words(path.stem)


def log_use(path: Path, used: Named, options: Options) -> None:
    """Say what was taken from the name, leaving out what an option replaces."""
    given = options.take(_Overriding)
    facts = [
        (given.format, used.datatype),
        (given.sample_rate, used.sample_rate and f"sample rate {used.sample_rate:,} Hz"),
        (given.frequency, used.frequency and f"frequency {used.frequency:,} Hz"),
        (given.start_time, used.time_ns and f"start time {format_time(used.time_ns)}"),
    ]
    if taken := [str(fact) for option, fact in facts if fact and option is None]:
        log.info("from the %s name of %s: %s", used.recorder, path, "; ".join(taken))


def _read_words(stem: str) -> Named:
    """One word alone, as in tone_1kHz or first_100k, could mean anything, so it takes both."""
    words = re.split(r"[^a-zA-Z0-9.]+|\.(?!\d)|(?<!\d)\.", stem)
    if re.fullmatch(r"g\d{3,}", words[0], re.I):  # Its own name, so m is no band.
        words = [word.upper() for word in words]
    frequencies, rates = (
        {_scaled(found[1], found[2] or found[3]) for found in map(kind.fullmatch, words) if found}
        for kind in (_FREQUENCY_WORD, _RATE_WORD)
    )
    if len(frequencies) != 1 or len(rates) != 1 or _SPLIT_NUMBER.search(stem):
        return Named()
    return Named("rtl_433", sample_rate=rates.pop(), frequency=frequencies.pop())


def _scaled(number: str | None, prefix: str) -> float | None:
    value = Decimal(number or 0) * _SCALES[prefix.lower()]
    if not 0 < value < 10**13:
        return None
    return int(value) if value == int(value) else float(value)


def _time_of(path: Path, parts: dict[str, str]) -> int | None:
    if "Y" not in parts:
        return None
    try:
        return parse_time("{Y}-{M}-{D}T{h}:{m}:{s}.{ms}Z".format_map({"ms": "0"} | parts))
    except ValueError:
        log.warning("the time in the name of %s is no real time, so it is not used", path)
        return None
