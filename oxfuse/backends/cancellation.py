"""Stopping a run from another thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np


class Cancelled(Exception):
    """A run was stopped before it had results."""


class Cancellation:
    """A flag that any thread may set. It is an array, so that kernels can read it without the GIL."""

    def __init__(self) -> None:
        self.flag = np.zeros(1, np.intp)

    @property
    def requested(self) -> bool:
        return bool(self.flag[0])

    @requested.setter
    def requested(self, requested: bool) -> None:
        self.flag[0] = bool(requested)


current_cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


@contextmanager
def cancellable(cancellation: Cancellation) -> Iterator[None]:
    """Runs inside the block raise Cancelled at the next step or iteration after it is requested."""
    token = current_cancellation.set(cancellation)
    try:
        check_cancelled()
        yield
    finally:
        current_cancellation.reset(token)


def check_cancelled() -> None:
    if (cancellation := current_cancellation.get()) is not None and cancellation.requested:
        raise Cancelled
