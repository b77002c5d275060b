"""The properties that writers, readers and resident kernels all have."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .core import Core, Totals, log
from .entering import Enterable


class Endpoint(Enterable):
    _core: Core

    @property
    def name(self) -> str:
        """The ring's name."""
        return self._core.name

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one full block. Axis 0 counts rows."""
        return self._core.description.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the blocks."""
        return self._core.description.dtype

    @property
    def slots(self) -> int:
        """How many blocks the ring holds."""
        return self._core.description.slots

    @property
    def metadata(self) -> dict[str, Any]:
        """The dict that was given to `create`. A reconnection replaces it."""
        return self._core.description.metadata

    @property
    def loss_mask_shape(self) -> tuple[int, int] | None:
        """The (packet times, inputs) of a full block's loss mask, or None if the ring has none."""
        return self._core.description.loss_mask_shape

    @property
    def offset(self) -> int:
        """Where in the stream the writer started, as given to `create`."""
        return self._core.description.offset

    @property
    def generation(self) -> str:
        """Random text that tells this writer's ring from any other of the same name."""
        return self._core.description.generation

    @property
    def device(self) -> str:
        """Where this end works: "cpu" or "cuda:N"."""
        return self._core.device.name

    @property
    def totals(self) -> Totals:
        """What this end has published or received so far. Any thread may read it at any time."""
        return self._core.totals()

    def __repr__(self) -> str:
        state = "" if self._core.closed_because is None else ", closed"
        return (
            f"<ipcpipe.{type(self).__name__} of {self.name!r}: {self.slots} x {self.shape} "
            f"{self.dtype} on {self.device}{state}>"
        )

    def __reduce__(self) -> Any:
        raise TypeError(
            f"a {self._core.role} cannot be copied or sent to another process. "
            "Send the ring's name."
        )

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        core = vars(self).get("_core")  # Absent if Ctrl-C came inside `__init__`.
        if core is None or exiting():  # At exit the kernel frees the seat.
            return
        if core.closed_because is None:
            log.warning("the %s of ring %r was dropped without close()", core.role, core.name)
            core.plan_to_fail()  # An exception may have ended its loop, half-way through a block.
        core.close()  # Even if it was called before, in case Ctrl-C cut that short.


def core_of(endpoint: Endpoint) -> Any:
    """For the library's other ways to wait on an endpoint."""
    return endpoint._core
