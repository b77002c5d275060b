"""What drains a ring."""

from ..outcome import BadUsage
from .base import Null, Stage, StageOptions
from .custom import Custom
from .record import Record
from .spectrum import Spectrum
from .verify import Verify


def make_stage(spec: str, options: StageOptions) -> Stage:
    if spec == "spectrum":
        return Spectrum(options)
    if spec not in ("verify", "record", "null") and ":" not in spec:
        raise BadUsage(
            f"there is no stage {spec!r}. Use verify, spectrum, record, null or module:callable."
        )
    for option in ("nfft", "interval") if spec == "record" else ("output", "nfft", "interval"):
        if getattr(options, option) is not None:
            raise BadUsage(f"stage {spec} has no use for --{option}. Leave it out.")
    if spec == "record":
        return Record(options)
    if spec == "verify":
        return Verify()
    return Null() if spec == "null" else Custom(spec)
