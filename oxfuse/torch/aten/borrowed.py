"""PyTorch's own decompositions, for rare operators. None of these branches on the device.

A new PyTorch may change one, and so our bits. A test therefore fails unless each has a pinned case.
"""

import torch
from torch._decomp import get_decompositions

from oxfuse.torch.aten.table import DECOMPOSITIONS, names_of

_BORROWED = "block_diag _chunk_cat"

for _operator, _function in get_decompositions(
    [getattr(torch.ops.aten, x) for x in _BORROWED.split()]
).items():
    if not _operator._schema.is_mutable:
        DECOMPOSITIONS[names_of(_operator)[0]] = _function
