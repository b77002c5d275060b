"""`ipcpipe doctor`."""

from .options import Device, Json
from .running import run_command


def doctor(device: Device = "auto", json: Json = False) -> None:
    """Check this host, with a real exchange between two processes."""
    from ..ops import doctor as examination

    run_command(json, lambda stop: examination.doctor(device, stop))
