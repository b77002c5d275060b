"""Removing what dead writers left."""

from .._errors import RingError
from .._protocol.ownership import remove_if_dead
from .._shm.names import check_name, ring_names, rings_with_semaphores
from .._shm.opening import Shortage


def clean(name: str | None = None) -> list[str]:
    """Remove what dead writers left in /dev/shm, and return the names of those rings.

    `name` picks one ring; by default it cleans them all. It never waits, and never touches a live
    ring, a foreign file or, unless run as root, another user's. Readers that are still draining a
    dead ring are not disturbed. Raises ValueError for a name that no ring could have, and
    RingError if descriptors or inodes have run out.

        for name in ipcpipe.clean():
            print("removed", name)
    """
    left = ring_names()  # These go first: removing stray semaphores takes a free inode.
    left += sorted(rings_with_semaphores().difference(left))
    wanted = left if name is None else [check_name(name)]
    removed = []
    for each in wanted:
        try:
            if each in left and remove_if_dead(each):
                removed.append(each)
        except Shortage:
            raise
        except RingError:
            continue  # Not ours to remove.
    return sorted(removed)
