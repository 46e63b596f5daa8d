"""The floating-point mode that the contract assumes."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from oxfuse._kernels import processor


@contextmanager
def ieee_mode() -> Iterator[None]:
    """Round to nearest, keep subnormals and silence NumPy's warnings, on this thread only.

    Also a decorator, as `@ieee_mode()`. The caller's mode comes back afterwards.
    """
    previous = processor.enter_ieee_mode()
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        processor.restore_mode(previous)
