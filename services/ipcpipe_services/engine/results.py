"""Whatever a stage returns, as an array that a ring can take."""

from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

_DLPACK_GPU_TYPES = (2, 13)  # kDLCUDA, kDLCUDAManaged


class Result(NamedTuple):
    """Its rows, and what a class has said of them in its `out`."""

    array: Any
    time_ns: int | None = None
    missing_rows: int = 0
    metadata: dict[str, Any] | None = None


def as_rows(returned: Any) -> Any:
    """A NumPy or CuPy array. A single number is one row."""
    array = returned
    if type(array).__module__.partition(".")[0] not in ("numpy", "cupy"):
        if not hasattr(array, "__dlpack_device__"):
            array = np.asarray(array)
        elif array.__dlpack_device__()[0] in _DLPACK_GPU_TYPES:
            array = _cupy().from_dlpack(array)
        else:
            array = np.from_dlpack(array)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return array if array.shape else array.reshape(1)


def module_for(device: str) -> ModuleType:
    return np if device == "cpu" else _cupy()


def on_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array.get()


def copy_into(target: Any, array: Any) -> None:
    """Between any two devices. From one GPU array to another it is only queued."""
    if isinstance(target, np.ndarray):
        target[:] = on_host(array)
    else:
        target[:] = _cupy().asarray(array)


def use_device(device: str) -> None:
    """For the stage's own kernels."""
    if device != "cpu":
        _gpu_called(device).use()


@cache
def _gpu_called(device: str) -> Any:
    return _cupy().cuda.Device(int(device.removeprefix("cuda:")))


def _cupy() -> ModuleType:
    import cupy

    module: ModuleType = cupy
    return module
