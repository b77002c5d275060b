"""WAV files built chunk by chunk, as no library would write them."""

import shutil
import struct
import subprocess

import numpy as np
import pytest

SAMPLES = (np.arange(-60, 60, dtype="<i2") * 257).tobytes()


def chunk(name, body, size=None, pad=True):
    header = struct.pack("<4sI", name, len(body) if size is None else size)
    return header + body + bytes(len(body) % 2 * pad)


def wav(*chunks, magic=b"RIFF", size=None):
    return chunk(magic, b"WAVE" + b"".join(chunks), size, pad=False)


def fmt(rate=1000):
    return chunk(b"fmt ", struct.pack("<HHIIHH", 1, 2, rate, 4 * rate, 4, 16))


FMT = fmt()
DATA = chunk(b"data", SAMPLES)
AUXI = chunk(b"auxi", struct.pack("<8H16xI", 2024, 2, 4, 29, 1, 2, 3, 450, 7_100_000) + bytes(32))


def run(program, *arguments, given=None):
    """What a real program prints."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    line = [program, *map(str, arguments)]
    return subprocess.run(line, input=given, capture_output=True, check=True).stdout
