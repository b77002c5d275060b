"""Which of a ring's metadata goes into a DADA header, and how it stays one line of ASCII."""

import re
from collections.abc import Mapping
from typing import Any

ORIGINAL = "ORIGINAL_"  # Before a key that was true of the source, and would now mislead.
_KEY = re.compile(r"(?!HDR_SIZE)(?!.*[a-z#=])[!-~]+")
_UNSAFE = re.compile(r"[^ -~]|#")
# baseband does not open a file where one of these is anything else, even "unset".
_WHOLE_NUMBERS = ("FILE_NUMBER", "RESOLUTION", "DSB", "NPOL", "NCHAN")


def keys_from(extras: Mapping[str, Any]) -> dict[str, str]:
    """A DADA source's keys, and then the ring's own in upper case, such as SOURCE."""
    source = extras.get("dada")
    keys = _texts(source) if isinstance(source, dict) else {}
    # Readers take the first word of a value, and would lose the rest.
    own = _texts({key: value for key, value in extras.items() if key.isupper()})
    keys |= {key: "_".join(value.split()) for key, value in own.items()}
    return {
        key: value
        for key, value in keys.items()
        if key not in _WHOLE_NUMBERS or re.fullmatch(r"-?[0-9]{1,30}", value)
    }


def as_lines(keys: Mapping[str, str]) -> bytes:
    """A key with several values, one for each line, is repeated."""
    lines = (
        _UNSAFE.sub(_escaped, f"{key} {value}") + "\n"
        for key, values in keys.items()
        for value in values.replace("\t", " ").split("\n")
    )
    return "".join(lines).encode("ascii")


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: str(value)
        for key, value in values.items()
        if _KEY.fullmatch(key) and type(value) in (str, int, float)
    }


def _escaped(found: re.Match[str]) -> str:
    code = ord(found[0])
    return f"\\x{code:02x}" if code < 256 else ascii(found[0])[1:-1]
