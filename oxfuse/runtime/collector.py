"""Keeps Python's cycle collector out of a load, where it would walk every live object again and again."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []


@contextmanager
def collector_paused() -> Iterator[None]:
    """Also a decorator. Graphs have no cycles, so nothing large waits for the collector."""
    if not gc.isenabled():
        yield
        return
    try:
        _pauses.append(None)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.clear()


# A child lacks the thread that would end the pause.
os.register_at_fork(after_in_child=lambda: gc.enable() if _pauses else None)
