"""Work that is best done once the graph has been dropped.

A backend that converts weights then holds the last reference to each original, and frees it as it
goes. Doing the same work while compiling would need room for two copies of the model.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_waiting: ContextVar[list[Callable[[], None]] | None] = ContextVar("waiting", default=None)


def afterwards(job: Callable[[], None]) -> None:
    """Run the job when the enclosing `compiling` block ends, or now if there is none."""
    if (waiting := _waiting.get()) is None:
        job()
    else:
        waiting.append(job)


@contextmanager
def compiling() -> Iterator[None]:
    waiting: list[Callable[[], None]] = []
    token = _waiting.set(waiting)
    try:
        yield
    finally:
        _waiting.reset(token)
    for job in waiting:
        job()
