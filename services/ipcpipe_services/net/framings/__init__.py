"""How samples are wrapped in datagrams. Each framing is one module, and one line of this table."""

from ...registry import Registry
from .base import Framing

# The first is the default.
FRAMINGS = Registry(
    "framing",
    Framing,
    {
        "raw": f"{__name__}.raw:Raw",
        "counter": f"{__name__}.counter:Counter",
        "gnuradio": f"{__name__}.gnuradio:GnuRadio",
        "vita49": f"{__name__}.vita49:Vita49",
        "spead": f"{__name__}.spead:Spead",
        "vdif": f"{__name__}.vdif:Vdif",
    },
)


def make_framing(spec: str | None) -> Framing:
    return FRAMINGS.make(next(iter(FRAMINGS.table)) if spec is None else spec)
