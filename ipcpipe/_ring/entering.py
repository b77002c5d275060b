"""An `__enter__` that Ctrl-C cannot interrupt."""

from functools import partial
from typing import TYPE_CHECKING, Self


class _ReturnsSelf(property):
    def __call__(self, instance: object) -> object:
        return instance  # For those who call it on the class, as ExitStack does.


class Enterable:
    """Python may raise KeyboardInterrupt as any function written in Python starts. In an
    `__enter__`, that would strand what `with ring.claim() as block` has just been lent.

    So this one runs no Python. Looking it up gives `partial({}.get, None, self)`, and calling that
    gives `self`, as the default for a key that is not there.
    """

    __slots__ = ()

    if TYPE_CHECKING:

        def __enter__(self) -> Self: ...

    else:
        __enter__ = _ReturnsSelf(partial(partial, {}.get, None), doc="Returns itself.")
