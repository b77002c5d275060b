"""What drains a ring."""

import pkgutil
from dataclasses import dataclass

from ..options import Options
from ..outcome import BadUsage
from .base import Stage
from .custom import Custom

_STAGES = {
    "verify": "verify:Verify",
    "spectrum": "spectrum:Spectrum",
    "record": "record:Record",
    "cat": "cat:Cat",
    "null": "base:Null",
}


@dataclass(frozen=True)
class _Harmless:
    """Every stage accepts it, so that one setting can serve several consumers."""

    overwrite: bool = False


def make_stage(spec: str, options: Options) -> Stage:
    options.take(_Harmless)
    if ":" in spec:
        options.refuse_the_rest(f"stage {spec}")
        return Custom(spec)
    if spec not in _STAGES:
        raise BadUsage(f"there is no stage {spec!r}. Use {', '.join(_STAGES)} or module:callable.")
    kind = pkgutil.resolve_name(f"{__name__}.{_STAGES[spec]}")
    own = [options.take(kind.takes)] if kind.takes else []
    options.refuse_the_rest(f"stage {spec}")
    stage: Stage = kind(*own)
    return stage
