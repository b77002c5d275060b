"""CURVE keys: a pair for servers and a pair for subscribers, in ZeroMQ's own certificate files."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import zmq.auth

from ...outcome import BadUsage, Failure

_FILES = ("server.key", "server.key_secret", "client.key", "client.key_secret")
_KEY = re.compile(rb"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")
_MOST_FILE_BYTES = 1 << 16


class Keys(NamedTuple):
    public: bytes
    secret: bytes
    of_the_peer: bytes


def make_keys(folder: Path) -> list[Path]:
    paths = [folder / name for name in _FILES]
    for path in filter(os.path.lexists, paths):
        raise BadUsage(f"{path} exists, and hosts may rely on it. Name another folder.")
    mask = os.umask(0o077)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for role in ("server", "client"):
            zmq.auth.create_certificates(folder, role)
    except OSError as error:
        raise Failure(f"cannot write keys in {folder}: {error.strerror}. Name another.") from None
    finally:
        os.umask(mask)
    return paths


def server_keys(folder: Path) -> Keys:
    return _load(folder / "server.key_secret", folder / "client.key")


def subscriber_keys(folder: Path) -> Keys:
    return _load(folder / "client.key_secret", folder / "server.key")


def _load(own: Path, peers: Path) -> Keys:
    public, secret = _read(own)
    if secret is None or zmq.curve_public(secret) != public:
        raise _damaged(own)
    return Keys(public, secret, _read(peers)[0])


def _read(path: Path) -> tuple[bytes, bytes | None]:
    try:
        if path.stat().st_size > _MOST_FILE_BYTES or not path.is_file():
            raise ValueError
        keys = zmq.auth.load_certificate(path)
        for key in filter(None, keys):
            if not (_KEY.fullmatch(key) and zmq.curve_public(key)):
                raise ValueError
    except OSError as error:
        raise BadUsage(
            f"cannot read {path}: {error.strerror}. Give --keys the folder that `ipcpipe keygen` "
            "wrote, or a copy of it."
        ) from None
    except (ValueError, IndexError, zmq.ZMQError):
        raise _damaged(path) from None
    return keys


def _damaged(path: Path) -> BadUsage:
    return BadUsage(f"{path} holds no whole key. Copy it again from where `ipcpipe keygen` ran.")
