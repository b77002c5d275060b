"""An `__enter__` that Ctrl-C cannot interrupt."""

import weakref
from typing import TYPE_CHECKING, Self


class _ReturnsSelf(property):
    def __call__(self, instance: object) -> object:
        return instance  # For those who call it on the class, as ExitStack does.


class Enterable:
    """Python may raise KeyboardInterrupt as any function written in Python starts. In an
    `__enter__`, that would strand what `with ring.claim() as block` has just been lent.

    So this one runs no Python: looking it up makes a weak reference, and calling that gives `self`.
    """

    __slots__ = ("__weakref__",)

    if TYPE_CHECKING:

        def __enter__(self) -> Self: ...

    else:
        __enter__ = _ReturnsSelf(weakref.ref)
