"""DADA and SIGPROC filterbank files, built by hand."""

import struct

import numpy as np

VALUES = np.arange(-60, 60, dtype="<i2") * 257
SAMPLES = VALUES.tobytes()


def dada(edit=str, data=SAMPLES, **changes):
    """A key that is given as None is left out."""
    keys = dict(HDR_SIZE=512, NBIT=16, NDIM=2, NPOL=2, TSAMP=0.5, FREQ=1420.4, OBS_OFFSET=80)
    keys |= {"UTC_START": "2020-01-02-03:04:05.5", "FILE_SIZE": len(data), **changes}
    text = "".join(f"{key} {value}\n" for key, value in keys.items() if value is not None)
    return edit(text).encode().ljust(512, b"\0") + data


def filterbank(*more, data=SAMPLES, **changes):
    """`more` are pairs of a key and a value, for keys that repeat. Bytes go in as they are."""
    keys = dict(source_name="B0329+54", data_type=1, nchans=4, nifs=1, nbits=8, fch1=1500.0)
    keys |= {"foff": -2.0, "tstart": 58850.25, "tsamp": 64e-6, **changes}
    items = [("HEADER_START", b""), *keys.items(), *more, ("HEADER_END", b"")]
    fields = [_packed(key) + _packed(value) for key, value in items if value is not None]
    return b"".join(fields) + data


def _packed(value):
    if isinstance(value, str):
        return _packed(len(value.encode())) + value.encode()
    return (
        value if isinstance(value, bytes) else struct.pack(f"<{'id'[type(value) is float]}", value)
    )
