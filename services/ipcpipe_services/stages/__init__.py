"""What drains a ring."""

from ..outcome import BadUsage
from .base import Null, Stage, StageOptions
from .custom import Custom


def make_stage(spec: str, options: StageOptions) -> Stage:
    if spec == "spectrum":
        from .spectrum import Spectrum

        return Spectrum(options)
    if spec not in ("verify", "record", "null") and ":" not in spec:
        raise BadUsage(
            f"there is no stage {spec!r}. Use verify, spectrum, record, null or module:callable."
        )
    for option in ("nfft", "interval") if spec == "record" else ("output", "nfft", "interval"):
        if getattr(options, option) is not None:
            raise BadUsage(f"stage {spec} has no use for --{option}. Leave it out.")
    if spec == "record":
        from .record import Record

        return Record(options)
    if spec == "verify":
        from .verify import Verify

        return Verify()
    return Null() if spec == "null" else Custom(spec)
