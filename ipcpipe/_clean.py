"""Removing what dead writers left."""

from ._protocol.errors import RingError
from ._protocol.names import check_name, ring_names, rings_with_semaphores
from ._protocol.ownership import remove_if_dead


def clean(name: str | None = None) -> list[str]:
    """Remove the files of one dead ring, or of all, and return their names.

    It never touches a live ring, a foreign file or, unless run as root, another user's.
    Readers that are still draining a dead ring are not disturbed.
    """
    left = sorted({*ring_names(), *rings_with_semaphores()})
    wanted = left if name is None else [check_name(name)]
    removed = []
    for each in wanted:
        try:
            if each in left and remove_if_dead(each):
                removed.append(each)
        except RingError:
            continue  # Not ours to remove.
    return removed
