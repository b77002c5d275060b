"""What drains a ring."""

from ..outcome import BadUsage
from .base import Null, Stage, StageOptions
from .custom import Custom
from .spectrum import Spectrum
from .verify import Verify


def make_stage(spec: str, options: StageOptions) -> Stage:
    if spec == "spectrum":
        return Spectrum(options)
    if spec not in ("verify", "null") and ":" not in spec:
        raise BadUsage(
            f"there is no stage {spec!r}. Use verify, spectrum, null or module:callable."
        )
    for option in ("output", "nfft", "interval"):
        if getattr(options, option) is not None:
            raise BadUsage(f"stage {spec} has no use for --{option}. Leave it out.")
    if spec == "verify":
        return Verify()
    return Null() if spec == "null" else Custom(spec)
