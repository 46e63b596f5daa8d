"""The elements of a view of a constant."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from oxfuse.graph.dtypes import Data
from oxfuse.graph.sizes import STATIC
from oxfuse.plan.views import View


def contents(view: View) -> Data:
    """The elements of a fixed view, uncopied where possible."""
    data = view.buffer.data
    assert data is not None
    if view == view.buffer.whole():
        return data
    strides = [stride * data.itemsize for stride in STATIC.shape(view.strides)]
    items = np.ascontiguousarray(data).reshape(-1).view(f"u{data.itemsize}")[STATIC[view.offset] :]
    return as_strided(items, STATIC.shape(view.shape), strides).view(data.dtype)
