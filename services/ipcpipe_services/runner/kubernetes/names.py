"""Names that Kubernetes accepts, from those in a pipeline file."""

import hashlib
import re
from pathlib import Path

from ...outcome import BadUsage

# A StatefulSet's controller adds 11 characters to its name, and the result must fit in a label.
_LONGEST = 52
_LABEL = re.compile(r"[a-z]([a-z0-9-]*[a-z0-9])?")
_SUBDOMAIN = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:8]


def dns_name(*words: str) -> str:
    """It starts with a letter, as a Service's must. Long ones stay distinct when they are cut."""
    name = re.sub("[^a-z0-9]+", "-", "-".join(words).lower()).strip("-")
    if not name[:1].isalpha():
        name = f"pipeline-{name}".rstrip("-")
    if len(name) > _LONGEST:
        name = f"{name[: _LONGEST - 9].rstrip('-')}-{digest(name)}"
    return name


def pipeline_name(path: Path, given: str | None) -> str:
    if given is None:
        return dns_name(path.resolve().parent.name, path.stem)
    if not _LABEL.fullmatch(given) or len(given) > _LONGEST:
        raise BadUsage(
            f"--name {given!r} is no name for Kubernetes. Use up to {_LONGEST} of a-z, 0-9 and "
            f"'-', starting with a letter, such as {dns_name(given)}."
        )
    return given


def check_claim_name(name: str) -> None:
    if not _SUBDOMAIN.fullmatch(name) or len(name) > 253:
        raise BadUsage(
            f"--claim {name!r} is no name of a PersistentVolumeClaim. Give one that `kubectl get "
            "pvc` lists, or HOST= and that."
        )


def refuse_collisions(owners: list[tuple[str, str]]) -> None:
    """Each pair is a name in Kubernetes, and the host that would have it."""
    taken: dict[str, str] = {}
    for name, host in owners:
        if taken.setdefault(name, host) != host:
            raise BadUsage(
                f"hosts {taken[name]!r} and {host!r} would both have the name {name} in "
                "Kubernetes, whose names have no capitals and no '_'. Rename one."
            )
