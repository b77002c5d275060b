"""What a user writes to make a stage. `ipcpipe consume` and `run` own the loop around it."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from . import arguments
from .dtypes import check_dtype
from .read_block import ReadBlock
from .reader import Reader
from .write_block import WriteBlock

if TYPE_CHECKING:
    from collections.abc import Sequence

    import numpy as np
    from numpy.typing import DTypeLike


@dataclass(frozen=True, init=False)
class Spec:
    """What a stage reads or writes.

        def start(self, source):
            return ipcpipe.Spec((source.shape[0] // 8, 2), "float32", decimation=8)

    shape, dtype: One full block, as for `create`.
    metadata: For the ring. An output with none gets what still holds of the input's.
    decimation: How many rows go in for each that comes out. It may be a Fraction. With it, the
        output's sample rate, offsets, times and gaps follow from the input's.

    Raises ValueError or TypeError for what no ring could hold.
    """

    shape: tuple[int, ...]
    dtype: "np.dtype[Any]"
    metadata: dict[str, Any]
    decimation: float | Fraction | None

    def __init__(
        self,
        shape: "int | Sequence[int]",
        dtype: "DTypeLike",
        metadata: Mapping[str, Any] | None = None,
        decimation: float | Fraction | None = None,
    ) -> None:
        axes = arguments.check_shape(shape)
        vars(self).update(
            shape=axes,
            dtype=check_dtype(dtype, len(axes)),
            metadata=dict(metadata or {}),
            decimation=decimation,
        )


class Stage:
    """A step of a pipeline that keeps state, fills its output in place, or has no output.

        class Scale(ipcpipe.Stage):
            def __init__(self, gain: float = 1.0):       # From --set, or `set` in a pipeline file.
                self.gain = gain

            def start(self, source):
                return ipcpipe.Spec(source.shape, "float32")

            def process(self, block, out):
                out.array[: block.rows] = self.gain * block.array
                out.rows = block.rows

    A subclass may set these:

    lookahead, batch: As for `attach`.
    decimation: As in a Spec.
    device: Where to read, unless the user says: "auto", "cpu" or "cuda".
    stateless: True if no result depends on an earlier block, which allows several workers.
    keeps_inputs: True if each input's results come from that input alone, and the decimation is
        declared. The output then gets the input's loss mask.

    These are set for it:

    reader: The Reader of its input, from `start` on. Use its `name`, `device`, `metadata` and
        `totals`, or call `stop` to end early. Do not receive from it.
    stopped: In `finish`, whether a signal ended the run before the stream did.
    """

    lookahead: int = 0
    batch: int = 1
    decimation: float | Fraction | None = None
    device: str = "auto"
    stateless: bool = False
    keeps_inputs: bool = False

    reader: Reader
    stopped: bool = False

    def start(self, source: Spec) -> Spec | None:
        """Called once, with the input as `source`. Return the output's Spec, or None for a sink."""
        return None

    def process(self, block: ReadBlock, out: WriteBlock | None) -> None:
        """Turn `block` into `out`, which is None for a sink. Do not release or publish either.

        `out` has as many blocks as `block` has. All of its rows are published unless you lower
        `out.rows`, and 0 publishes nothing. Kernels need only be queued.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a process(self, block, out)")

    def finish(self) -> dict[str, Any] | None:
        """Called once after `start`, however the run ends. Its dict joins the summary."""
        return None
