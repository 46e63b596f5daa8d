"""The arithmetic primitives by name, for whatever interprets them. Operands come first, then attributes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from oxfuse.numerics import arithmetic, casts, functions, reductions
from oxfuse.numerics._types import Array, unsigned


def _on_truth_values(operation: np.ufunc, a: Array, b: Array) -> Array:
    """Any byte but zero is true, where NumPy's loops may compare the bytes themselves."""
    if a.dtype.kind == "b":
        a, b = unsigned(a) != 0, unsigned(b) != 0
    return np.asarray(operation(a, b))


# Call these in `ieee_mode`.
ELEMENTWISE: dict[str, Callable[..., Array]] = {
    # IEEE 754 and wrapping define these exactly, so NumPy's are the contract's.
    "negative": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "equal": partial(_on_truth_values, np.equal),
    "less": partial(_on_truth_values, np.less),
    "less_equal": partial(_on_truth_values, np.less_equal),
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": partial(_on_truth_values, np.bitwise_xor),
    "where": np.where,
    "divide": arithmetic.divide,
    "remainder": arithmetic.remainder,
    "fma": arithmetic.fma,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "shift_left": arithmetic.shift_left,
    "shift_right": arithmetic.shift_right,
    "cast": casts.cast,
    "bitcast": casts.bitcast,
    **{name: partial(functions.evaluate, name) for name in functions.FUNCTIONS},
}

ALONG_AXES: dict[str, Callable[..., Array]] = {
    "sum": reductions.reduce_sum,
    "mean": reductions.reduce_mean,
    "prod": reductions.reduce_prod,
    "max": reductions.reduce_max,
    "min": reductions.reduce_min,
    "argmax": reductions.argmax,
    "argmin": reductions.argmin,
    "cumulative_sum": reductions.cumulative_sum,
    "cumulative_prod": reductions.cumulative_prod,
}
