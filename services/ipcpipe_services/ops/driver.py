"""What NVIDIA's driver says of itself and its cards, with no CuPy, and which extra suits them."""

import ctypes

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # Values of CUdevice_attribute.
_TURING = (7, 5)


def cuda_version() -> int:
    """The newest CUDA that the driver runs, as 13000 for 13.0. 0 if there is none."""
    return _ask("cuDriverGetVersion")


def compute_capabilities() -> list[tuple[int, int]]:
    """Of each visible card."""
    library = _library()
    if library is None or library.cuInit(0):
        return []
    cards = [_ask("cuDeviceGet", ordinal) for ordinal in range(_ask("cuDeviceGetCount"))]
    return [
        (
            _ask("cuDeviceGetAttribute", _CAPABILITY_MAJOR, card),
            _ask("cuDeviceGetAttribute", _CAPABILITY_MINOR, card),
        )
        for card in cards
    ]


def extra_for(version: int, capabilities: list[tuple[int, int]]) -> str:
    if capabilities and min(capabilities) < _TURING:
        return "cuda12 extra (CUDA 13 does not run on a card older than Turing)"
    if version // 1000 == 12:
        return "cuda12 extra (CUDA 13 needs driver 580)"
    if version >= 13000 and capabilities:
        return "cuda13 extra"
    return "cuda13 extra (or cuda12, for a driver before 580 or a card older than Turing)"


def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def _ask(function: str, *arguments: int) -> int:
    answer = ctypes.c_int()
    if (library := _library()) is not None:
        getattr(library, function)(ctypes.byref(answer), *arguments)
    return answer.value
