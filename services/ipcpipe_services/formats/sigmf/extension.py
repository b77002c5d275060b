"""The names that `record` adds to SigMF. Stored recordings depend on them: never change one."""

from typing import Any

DECLARATION = {"name": "ipcpipe", "version": "1.2.0", "optional": True}

ROWS = "ipcpipe:rows"  # Global: how many rows were completely written.
METADATA = "ipcpipe:metadata"  # Global: the ring's metadata that SigMF has no key for.
DROPPED_ROWS = "ipcpipe:dropped_rows"  # First capture: a drop before the first row.
RESTARTED = "ipcpipe:restarted"  # Capture: the sender, writer or recorder had started again.
BLOCK_METADATA = "ipcpipe:block_metadata"  # Annotation: what the writer said of these rows.
MISSING_ROWS = "ipcpipe:missing_rows"  # PARTLY_ZERO_FILLED annotation: how many.
INPUTS = "ipcpipe:inputs"  # Global: the names of the inputs that loss masks tell apart.
PACKET_ROWS = "ipcpipe:packet_rows"  # Global: how many rows a line of a loss mask covers.
LOSS_MASK = "ipcpipe:loss_mask"  # INPUTS_ZERO_FILLED annotation: which inputs, and where.

ZERO_FILLED = "zero-filled"
PARTLY_ZERO_FILLED = "partly zero-filled"
INPUTS_ZERO_FILLED = "inputs zero-filled"

_CORE_METADATA = ("datatype", "channels", "sample_rate", "frequency")


def extra_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """The part that SigMF has no key for."""
    return {key: value for key, value in metadata.items() if key not in _CORE_METADATA}
