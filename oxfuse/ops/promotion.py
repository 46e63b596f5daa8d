"""Operands become arrays of one type, by NumPy's rules with float32 as the default float."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from oxfuse.errors import TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Expr
from oxfuse.graph.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    NARROW_FLOATS,
    OBJECT,
    Data,
    DType,
    as_dtype,
)
from oxfuse.numerics.casts import cast
from oxfuse.ops.array import Array
from oxfuse.ops.recording import constant, emit, recorder

Operand: TypeAlias = Array | bool | int | float | Expr | Data | np.generic
Parameters = ParamSpec("Parameters")

# Python's scalars take the type of the arrays beside them; alone they have these.
_DEFAULTS: dict[type, DType] = {bool: BOOL, int: INT64, Expr: INT64, float: FLOAT32}


def host_data(x: Any, dtype: DTypeLike | None = None) -> Data:
    """A private copy of an array or of Python numbers, rounded once to `dtype` if that is given."""
    try:
        data = np.array(x)
    except ValueError as problem:
        raise TypeRule(f"cannot make an array: {problem}") from None
    typed = isinstance(x, np.ndarray | np.generic)
    if data.dtype == OBJECT and not all(isinstance(element, str | bytes) for element in data.flat):
        numbers = all(isinstance(element, int | float) for element in data.flat)
        if not numbers or dtype is None or as_dtype(dtype) not in FLOATS:
            raise TypeRule(f"cannot make an array of numbers from this {type(x).__name__}")
        data = data.astype(FLOAT64)  # Integers beyond 64 bits.
    data = data.astype(as_dtype(data.dtype), copy=False)
    if dtype is None:
        python_floats = not typed and data.dtype == FLOAT64 and not _holds_float64(x)
        dtype = FLOAT32 if python_floats else data.dtype
    wanted = as_dtype(dtype)
    if wanted == data.dtype:
        return data
    if OBJECT in (wanted, data.dtype):
        raise TypeRule(f"cannot convert {data.dtype} to {wanted}")
    converted = cast(data, wanted)
    if not typed and {data.dtype, wanted} <= INTEGERS and not np.array_equal(converted, data):
        raise TypeRule(f"the Python integer {data[converted != data].flat[0]} does not fit in {wanted}")
    return converted


def _holds_float64(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(_holds_float64, x))
    return type(x) not in _DEFAULTS


def asarray(x: Any, dtype: DTypeLike | None = None) -> Array:
    """An array of the graph from anything array-like, symbolic sizes included. Data is copied."""
    if isinstance(x, Array):
        recorder().draft.check_owned([x.value])
    elif isinstance(x, Expr):
        x = emit("reshape", emit("sizes", values=(x,)), shape=())
    elif isinstance(x, list | tuple) and dims.symbols(x):
        x = emit("sizes", values=tuple(x))
    else:
        return constant(host_data(x, dtype))
    array: Array = x
    return (
        array
        if dtype is None or as_dtype(dtype) == array.dtype
        else emit("cast", array, dtype=as_dtype(dtype))
    )


def astype(x: Operand, dtype: DTypeLike, /) -> Array:
    """Rounds once. A float becomes an integer by truncating and saturating, with 0 for NaN."""
    return asarray(asarray(x), dtype)


def result_type(*operands: Any) -> DType:
    """The type in which these arrays, dtypes and Python scalars combine."""
    weak = [_DEFAULTS[type(x)] for x in operands if type(x) in _DEFAULTS]
    strong = {_dtype_of(x) for x in operands if type(x) not in _DEFAULTS}
    try:
        dtype = np.result_type(*strong) if len(strong) > 1 else strong.pop() if strong else BOOL
    except TypeError:
        raise TypeRule(f"no type holds all of {sorted(map(str, strong))}; use astype") from None
    if FLOAT32 in weak and dtype not in FLOATS:
        return FLOAT32
    return INT64 if INT64 in weak and dtype == BOOL else dtype


def _dtype_of(x: Any) -> DType:
    if isinstance(x, list | tuple):
        return INT64 if dims.symbols(x) else host_data(x).dtype
    if isinstance(x, str | type | np.dtype):
        return as_dtype(x)
    if not hasattr(x, "dtype"):
        raise TypeRule(f"an operand must be an array or a number, not {type(x).__name__}")
    return as_dtype(x.dtype)


def promote(*operands: Operand) -> list[Array]:
    dtype = result_type(*operands)
    return [asarray(operand, dtype) for operand in operands]


def promote_to_float(*operands: Operand) -> list[Array]:
    dtype = result_type(*operands, 0.0)
    return [asarray(operand, dtype) for operand in operands]


def widened(function: Callable[Parameters, Array]) -> Callable[Parameters, Array]:
    """Rule 10: compute on narrow floats in float32, and round the result back once."""

    @functools.wraps(function)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Array:
        typed = [x for x in (*args, *kwargs.values()) if isinstance(x, Array | np.ndarray | np.generic)]
        if not any(x.dtype in NARROW_FLOATS for x in typed):
            return function(*args, **kwargs)

        def widen(x: Any) -> Any:
            return astype(x, FLOAT32) if any(x is y and y.dtype in NARROW_FLOATS for y in typed) else x

        floats = {x.dtype for x in typed if x.dtype in FLOATS}
        result = function(*map(widen, args), **{key: widen(x) for key, x in kwargs.items()})
        return astype(result, floats.pop()) if len(floats) == 1 and result.dtype == FLOAT32 else result

    return wrapper
