"""Making a ring: all of it, or nothing."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal

from numpy.typing import DTypeLike

from . import _arguments as arguments
from ._backends import writer_device
from ._backends.interface import Device, DeviceError
from ._endpoint import host_slots
from ._outlet import Outlet, free_retired_memory
from ._protocol.description import Description
from ._protocol.errors import RingError
from ._protocol.layout import MAX_SLOTS
from ._protocol.names import check_name
from ._protocol.ownership import build_segment, free_bytes, remove_ring, take_name
from ._writer import Writer

_METADATA_BYTES = 1 << 20

# Processes share a GPU in time slices, and depth lets each get through many blocks per slice.
_GPU_RING_BYTES = 256 << 20
_CPU_RING_BYTES = 32 << 20
_FEWEST_DEFAULT_SLOTS, _MOST_DEFAULT_SLOTS = 4, 256


def create(
    name: str,
    shape: int | Sequence[int],
    dtype: DTypeLike,
    *,
    slots: int | None = None,
    metadata: Mapping[str, Any] | None = None,
    device: str = "auto",
    fill: Literal["host", "device"] = "host",
    stream: object = None,
    mode: int = 0o600,
) -> Writer:
    """Make a ring of blocks of `shape` and `dtype`, replacing a dead writer's of that name.

    Raises RingExists if a live writer has the name, and RingError if the ring does not fit or
    CUDA was asked for and is absent. Nothing is left behind when it raises.
    """
    description = Description(
        name=check_name(name),
        generation=secrets.token_hex(8),
        shape=arguments.check_shape(shape),
        dtype=arguments.check_dtype(dtype).name,
        slots=0 if slots is None else arguments.check_count("slots", slots, 1, MAX_SLOTS),
        fill=fill,
        device=arguments.check_device(device),
        gpu_uuid=None,
        metadata=arguments.decode_metadata(arguments.encode_metadata(metadata, _METADATA_BYTES)),
    )
    if fill not in ("host", "device"):
        raise ValueError(f"fill must be 'host' or 'device', not {fill!r}")
    if arguments.check_count("mode", mode) & ~0o066 != 0o600:
        raise ValueError(f"mode must be like 0o600, 0o660 or 0o666, not {mode:#o}")
    try:
        chosen = writer_device(device)
    except DeviceError as error:
        raise RingError(
            f"ring {name!r} cannot be put on {device}: {error}. Fix that, or use device 'cpu'."
        ) from None
    free_retired_memory()
    try:
        return _build(description, chosen, stream, mode)
    except DeviceError as error:
        raise RingError(f"ring {name!r} cannot be made: {error}.") from None


def _build(description: Description, device: Device, stream: object, mode: int) -> Writer:
    with ExitStack() as undo:
        file = take_name(description.name)
        undo.callback(file.close)
        undo.callback(remove_ring, description.name, file)
        description = replace(
            description,
            slots=description.slots or _default_slots(description.block_bytes, device),
            device=device.name,
            gpu_uuid=device.uuid,
        )
        segment = build_segment(file, description, mode)
        undo.callback(segment.unmap)
        exporter = device.exporter(host_slots(segment), stream)
        undo.callback(exporter.close)
        writer = Writer(Outlet(segment, exporter, device))
        undo.pop_all()
        return writer


def _default_slots(block_bytes: int, device: Device) -> int:
    wanted = (_CPU_RING_BYTES if device.uuid is None else _GPU_RING_BYTES) // block_bytes
    slots = min(max(wanted, _FEWEST_DEFAULT_SLOTS), _MOST_DEFAULT_SLOTS)
    free = free_bytes()
    return slots if free is None else min(slots, max(2, free // 2 // block_bytes))
