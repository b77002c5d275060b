"""What is fixed for a ring's life."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .dtypes import decode_dtype, encode_dtype
from .layout import MAX_COUNTED_INPUTS


@dataclass(frozen=True)
class Description:
    name: str
    generation: str  # Random: tells this ring's semaphores from a predecessor's.
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    slots: int
    claims: int  # How many may be open at once.
    fill: str
    device: str  # As the writer calls it. Ordinals differ between processes; UUIDs do not.
    gpu_uuid: str | None
    metadata: dict[str, Any]
    loss_mask_shape: tuple[int, int] | None  # For one block: packet times, and inputs.
    offset: int  # Where in the stream this writer starts.

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def block_bytes(self) -> int:
        return self.shape[0] * self.row_bytes

    @property
    def mask_bytes(self) -> int:
        return math.prod(self.loss_mask_shape or (0,))

    @property
    def is_filled_on_gpu(self) -> bool:
        return self.fill == "device" and self.gpu_uuid is not None

    @property
    def spare_slots(self) -> int:
        """One for snapshots, on a ring that can have a use for them."""
        return int(self.is_filled_on_gpu and self.slots > 1)

    @property
    def counted_inputs(self) -> int:
        inputs = self.loss_mask_shape[1] if self.loss_mask_shape else 0
        return inputs if inputs <= MAX_COUNTED_INPUTS else 0

    @property
    def sizes(self) -> tuple[int, int, int, int, int]:
        """What the layout of its segment depends on."""
        return self.slots, self.block_bytes, self.mask_bytes, self.spare_slots, self.counted_inputs

    def encode(self) -> bytes:
        return json.dumps(vars(self) | {"dtype": encode_dtype(self.dtype)}).encode()

    @classmethod
    def decode(cls, encoded: bytes) -> "Description":
        fields = json.loads(encoded)
        fields["dtype"] = decode_dtype(fields["dtype"])
        for key in ("shape", "loss_mask_shape"):
            fields[key] = fields[key] and tuple(fields[key])
        return cls(**fields)
