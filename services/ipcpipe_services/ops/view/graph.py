"""Which reader writes which ring, and who is at the end of a queue of waiting writers."""

from typing import NamedTuple

from ...outcome import Summary

LABEL = "view"  # Of our own readers.


class Place(NamedTuple):
    ring: str
    reader: str  # Its `key`.


def link(rings: list[Summary]) -> None:
    """Give each ring its `parent`, and each reader the rings that it `writes`.

    A stage's output has the pid of the stage's reader. Where nodes share a process the pid cannot
    tell them apart, but there a node's label is its ring's name. Anything else is not guessed.
    """
    readers = {Place(ring["name"], each["key"]): each for ring in rings for each in ring["readers"]}
    parents: dict[str, Place] = {}
    for by_label in (True, False):
        for ring in rings:
            name = ring["name"]
            found = [
                place
                for place, reader in readers.items()
                if ring["pid"] in reader["pids"]
                and not (reader["label"] == LABEL and reader["lossy"])
                and (reader["label"] == name or not by_label)
                and not _descends(place.ring, name, parents)
            ]
            if name not in parents and found and (by_label or len(found) == 1):
                parents[name] = found[0]
    for place, reader in readers.items():
        reader["writes"] = [name for name, parent in parents.items() if parent == place]
    for ring in rings:
        ring["parent"] = parents[ring["name"]].ring if ring["name"] in parents else None


def _descends(ring: str, ancestor: str, parents: dict[str, Place]) -> bool:
    while ring != ancestor and ring in parents:
        ring = parents[ring].ring
    return ring == ancestor


def culprits(rings: list[Summary]) -> list[Summary]:
    """The readers that hold a writer back and wait for nobody, with the rings that they hold up."""
    by_name = {ring["name"]: ring for ring in rings}
    held = {ring["name"] for ring in rings if any(each["holds"] for each in ring["readers"])}
    found = []
    for ring in rings:
        for reader in ring["readers"]:
            reader["is_waiting"] = reader["holds"] and not held.isdisjoint(reader["writes"])
            if reader["holds"] and not reader["is_waiting"]:
                chain = _held_up_from(ring, by_name)
                found.append({"label": reader["label"], "pids": reader["pids"], "rings": chain})
    return found


def _held_up_from(ring: Summary, by_name: dict[str, Summary]) -> list[str]:
    chain = [ring["name"]]
    while (parent := by_name.get(ring["parent"])) is not None:
        if not any(each["holds"] and ring["name"] in each["writes"] for each in parent["readers"]):
            break
        ring = parent
        chain.append(ring["name"])
    return chain
