"""Refusing an output before any data is taken for it."""

import os
from pathlib import Path

from ..outcome import Failure


def check_new_output(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise Failure(f"{path} is a folder. Give --output the name of a file.")
    if os.path.lexists(path) and not overwrite:
        raise Failure(f"{path} exists. Give another --output, or --overwrite.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise Failure(f"{path.parent} is not a folder that you can write in. Change --output.")
