"""The default float: the type of Python floats, of `int / int` and of `zeros(3)`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from numpy.typing import DTypeLike

from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import FLOAT32, WIDE_FLOATS, DType, as_dtype
from oxfuse.ops.recording import is_recording, recorder

# Only traces and lazy tensors ask for it, so a model's file means the same wherever it is read.
_chosen: ContextVar[DType] = ContextVar("default_float", default=FLOAT32)
chosen_float = _chosen.get


@contextmanager
def default_float(dtype: DTypeLike) -> Iterator[None]:
    """Make float32 or float64 the default float of this thread or task, for a block or a function."""
    if dtype is None or (chosen := as_dtype(dtype)) not in WIDE_FLOATS:
        raise TypeRule(f"the default float is float32 or float64, not {dtype}")
    active = recorder() if is_recording() else None
    token = _chosen.set(chosen)
    if active:
        before, active.default_float = active.default_float, chosen
    try:
        yield
    finally:
        _chosen.reset(token)
        if active:
            active.default_float = before
