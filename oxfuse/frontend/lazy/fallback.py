"""NumPy's functions that we lack. It may run those that round nothing, since their bits cannot vary."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from oxfuse.errors import TypeRule
from oxfuse.frontend import trees
from oxfuse.graph.dtypes import CASTABLE, COMPLEX, INEXACT, check_unmasked
from oxfuse.ops.numpy_calls import NumPyCall

# These need no contents.
_DESCRIBING = """can_cast common_type diag_indices_from einsum_path iscomplexobj isrealobj result_type
    tril_indices_from triu_indices_from"""
# With these the contents leave: they are compared, shown, saved or copied into an array of NumPy's.
_READING = """allclose array2string array_equal array_equiv array_repr array_str copy copyto fill_diagonal
    isclose may_share_memory min_scalar_type place put put_along_axis putmask save savetxt savez
    savez_compressed shares_memory"""
# These move, select or order elements. Some are ours too, and come here for an argument that we lack.
_EXACT = """all amax amin any append argmax argmin argpartition argsort argwhere array_split atleast_1d
    atleast_2d atleast_3d block choose column_stack compress concatenate delete diag diagflat
    digitize dsplit dstack empty_like extract flatnonzero fliplr flipud fmax fmin frexp full_like heaviside
    hsplit hstack insert intersect1d iscomplex isin isneginf isposinf isreal lexsort
    lib.stride_tricks.sliding_window_view max maximum.accumulate maximum.reduce meshgrid min
    minimum.accumulate minimum.reduce modf nan_to_num nanargmax nanargmin nanmax nanmin ones_like partition
    ravel reshape resize rollaxis rot90 select setdiff1d setxor1d spacing stack take trim_zeros union1d
    unique vsplit vstack zeros_like"""


def with_numpy(call: NumPyCall, lazy: type, wrap: Callable[[Any], Any]) -> Any:
    """Run the call on the contents of its `lazy` arguments.

    `wrap` makes tensors of the arrays that result, so that what follows is recorded again.
    """
    given = call.args, dict(call.kwargs)

    def run(read: Callable[[Any], Any]) -> Any:
        args, kwargs = trees.mapped(read, given, lazy)
        return inspect.unwrap(call.function)(*args, **kwargs)

    if call.name in _DESCRIBING.split():
        return run(lambda x: np.broadcast_to(np.zeros((), x.dtype), x.shape))
    if call.name in _READING.split():
        return run(np.asarray)
    check_unmasked([*call.args, *call.kwargs.values()])
    # Any other function is exact as long as it stays among integers.
    if may_round := call.name not in _EXACT.split():
        _refuse_floats(call, given)
    result = run(np.asarray)
    if may_round:
        _refuse_floats(call, result)
    return trees.mapped(lambda x: wrap(x) if getattr(x, "dtype", None) in CASTABLE | COMPLEX else x, result)


def _refuse_floats(call: NumPyCall, tree: Any) -> None:
    for leaf in trees.leaves(tree):
        dtype = getattr(leaf, "dtype", None)
        if isinstance(leaf, float | complex) or (isinstance(dtype, np.dtype) and dtype in INEXACT):
            raise TypeRule(
                f"{call} cannot be recorded, and NumPy's rounding may differ between machines; write it with "
                "the functions of `ox`, or pass `np.asarray(t)` to accept NumPy's bits"
            )
