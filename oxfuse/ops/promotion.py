"""Operands become arrays of one type, by NumPy's rules. The default float is the recorder's."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from oxfuse.errors import TypeRule
from oxfuse.graph.dims import Expr
from oxfuse.graph.dtypes import (
    BOOL,
    COMPLEX,
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INEXACT,
    INT64,
    INTEGERS,
    NARROW_FLOATS,
    OBJECT,
    Data,
    DType,
    as_dtype,
    check_unmasked,
    complex_dtype,
    frozen,
    real_dtype,
)
from oxfuse.numerics.casts import cast
from oxfuse.ops.array import Array, refusal
from oxfuse.ops.methods import ArrayMethods
from oxfuse.ops.recording import constant, default_float, emit, recorder

Operand: TypeAlias = ArrayMethods | bool | int | float | complex | Expr | Data | np.generic | Sequence[Any]
Parameters = ParamSpec("Parameters")

# Python's scalars take the type of the arrays beside them; alone they have these.
_DEFAULTS: dict[type, DType] = {bool: BOOL, int: INT64, Expr: INT64, float: FLOAT32, complex: COMPLEX64}
# The types in which Python holds its floats and complex numbers.
_HELD = {FLOAT64: float, COMPLEX128: complex}
_TYPED = ArrayMethods, np.ndarray, np.generic
_OPERATORS = {"add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow"}
_OPERATORS |= {"negative", "positive", "abs", "bitwise_left_shift", "bitwise_right_shift"}
_OPERATORS |= {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_LOGIC = {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_invert"}


class Number(Array):
    """A Python number that comes from an input. It is held in 64 bits, and promotes as a literal would."""

    __slots__ = ()

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        kinds = [weak_dtype(x) for x in args]
        if name not in _OPERATORS | _LOGIC or any(kind is None for kind in kinds):
            return super()._call(name, *args, **kwargs)
        # Among themselves numbers compute as Python's do, and stay numbers.
        dtype = FLOAT64 if name == "divide" or any(kind is FLOAT32 for kind in kinds) else INT64
        dtype = COMPLEX128 if any(kind in COMPLEX for kind in kinds) else dtype
        result = super()._call(name, *(args if name in _LOGIC else [asarray(x, dtype) for x in args]))
        return Number(result.value)

    __bool__ = __float__ = refusal("be read by Python", "name the argument in jit's `static=`")


def weak_dtype(x: Any) -> DType | None:
    """The type that a Python scalar has when alone, with float32 for the default float. None for all else."""
    if isinstance(x, Number):
        return _DEFAULTS[_HELD[x.dtype]] if x.dtype in _HELD else x.dtype
    return _DEFAULTS.get(type(x))


def host_data(x: Any, dtype: DTypeLike | None = None) -> Data:
    """A private copy of an array or of Python numbers, rounded once to `dtype` if that is given."""
    check_unmasked(x)
    try:
        data = np.asarray(x).copy()
    except ValueError as problem:
        raise TypeRule(f"cannot make an array: {problem}") from None
    typed = hasattr(x, "__array__")
    if data.dtype == OBJECT and not all(isinstance(element, str | bytes) for element in data.flat):
        numbers = all(isinstance(element, int | float | complex) for element in data.flat)
        if not numbers or dtype is None or as_dtype(dtype) not in INEXACT:
            raise TypeRule(f"cannot make an array of numbers from this {type(x).__name__}")
        # Integers beyond 64 bits.
        data = data.astype(COMPLEX128 if complex in map(type, data.flat) else FLOAT64)
    data = data.astype(as_dtype(data.dtype), copy=False)
    if dtype is None:
        python_floats = not typed and data.dtype in _HELD and not _holds_float64(x)
        dtype = result_type(_HELD[data.dtype]()) if python_floats else data.dtype
    wanted = as_dtype(dtype)
    if wanted == data.dtype:
        return data
    if OBJECT in (wanted, data.dtype):
        raise TypeRule(f"cannot convert {data.dtype} to {wanted}")
    _check_keeps_parts(data.dtype, wanted)
    converted = cast(data, wanted)
    if not typed and {data.dtype, wanted} <= INTEGERS and not np.array_equal(converted, data):
        raise TypeRule(f"the Python integer {data[converted != data].flat[0]} does not fit in {wanted}")
    return converted


def _check_keeps_parts(have: DType, want: DType) -> None:
    if have in COMPLEX and want not in COMPLEX and want != BOOL:
        raise TypeRule(
            f"converting {have} to {want} would drop the imaginary part; use `ox.real` or `ox.abs`"
        )


def _holds_float64(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(_holds_float64, x))
    return type(x) not in _DEFAULTS


def _holds_values(x: Any) -> bool:
    return isinstance(x, (Array, Expr)) or (isinstance(x, (list, tuple)) and any(map(_holds_values, x)))


@functools.lru_cache(1024, typed=True)
def _scalar(x: float, sign_of_zero: float, dtype: DType | None) -> Data:
    return frozen(host_data(x, dtype))


def asarray(x: Any, dtype: DTypeLike | None = None) -> Array:
    """An array of the graph from anything array-like, symbolic sizes included. Data is copied."""
    if type(x) in (bool, int, float):
        dtype = as_dtype(dtype) if dtype is not None else default_float() if type(x) is float else None
        return constant(_scalar(x, math.copysign(1, x) if x == 0 else 0, dtype))
    if isinstance(x, Array):
        recorder().builder.check_owned((x.value,))
        if type(x) is Array and (dtype is None or dtype is x.value.dtype):
            return x
        array = Array(x.value) if isinstance(x, Number) else x
        dtype = result_type(x) if dtype is None else dtype
    elif isinstance(x, Expr):
        array = emit("reshape", emit("sizes", values=(x,)), shape=())
    elif not _holds_values(x):
        return constant(host_data(x, dtype))
    elif all(isinstance(element, int | np.integer | Expr) for element in x):
        array = emit("sizes", values=tuple(size if isinstance(size, Expr) else int(size) for size in x))
    else:
        rows = promote(*x) if dtype is None else [asarray(element, dtype) for element in x]
        array = emit("concatenate", *(emit("reshape", row, shape=(1, *row.shape)) for row in rows), axis=0)
    if dtype is None or as_dtype(dtype) == array.dtype:
        return array
    return _converted(array, as_dtype(dtype))


def _converted(x: Array, dtype: DType) -> Array:
    if x.dtype not in COMPLEX and dtype not in COMPLEX:
        return emit("cast", x, dtype=dtype)
    _check_keeps_parts(x.dtype, dtype)
    parts = (emit("real", x), emit("imag", x)) if x.dtype in COMPLEX else (x, 0)
    return emit("bitwise_or" if dtype == BOOL else "complex", *(asarray(p, real_dtype(dtype)) for p in parts))


def astype(x: Operand, dtype: DTypeLike, /, *, copy: bool = True) -> Array:
    """Rounds once. A float becomes an integer by truncating and saturating, with 0 for NaN.

    `copy` makes no difference: each call from outside gives a new handle.
    """
    if type(x) is Array:
        return asarray(x, dtype)
    weak = weak_dtype(x)
    return asarray(asarray(x, FLOAT64 if weak in FLOATS else COMPLEX128 if weak in COMPLEX else None), dtype)


def result_type(*operands: Any) -> DType:
    """The type in which these arrays, dtypes and Python scalars combine."""
    weak, strong = [], set()
    for x in operands:
        if type(x) is Array:
            strong.add(x.value.dtype)
        elif (alone := weak_dtype(x)) is None:
            strong.add(_dtype_of(x))
        else:
            weak.append(alone)
    try:
        dtype = np.result_type(*strong) if len(strong) > 1 else strong.pop() if strong else BOOL
    except TypeError:
        raise TypeRule(f"no type holds all of {sorted(map(str, strong))}; use astype") from None
    if not weak:
        return dtype
    if COMPLEX64 in weak:
        return complex_dtype(dtype if dtype in INEXACT else default_float())
    if FLOAT32 in weak and dtype not in INEXACT:
        return default_float()
    return INT64 if INT64 in weak and dtype == BOOL else dtype


def _dtype_of(x: Any) -> DType:
    if isinstance(x, list | tuple):
        return result_type(*x) if _holds_values(x) else host_data(x).dtype
    if isinstance(x, str | type | np.dtype):
        return as_dtype(x)
    if not hasattr(x, "__array__"):
        raise TypeRule(f"an operand must be an array or a number, not {type(x).__name__}")
    return as_dtype(x.dtype if isinstance(x, ArrayMethods) else np.asarray(x).dtype)


def _all_as(operands: Sequence[Operand], dtype: DType) -> list[Array]:
    return [x if type(x) is Array and x.value.dtype is dtype else asarray(x, dtype) for x in operands]


def promote(*operands: Operand) -> list[Array]:
    return _all_as(operands, result_type(*operands))


def promote_to_float(*operands: Operand) -> list[Array]:
    return _all_as(operands, result_type(*operands, 0.0))


def widened(function: Callable[Parameters, Array]) -> Callable[Parameters, Array]:
    """Rule 10: compute on narrow floats in float32, and round the result back once."""

    @functools.wraps(function)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Array:
        given = (*args, *kwargs.values())
        for x in given:
            if isinstance(x, _TYPED) and x.dtype.itemsize < 4 and x.dtype in NARROW_FLOATS:
                break
        else:
            return function(*args, **kwargs)
        typed = [x for x in given if isinstance(x, _TYPED)]

        def widen(x: Any) -> Any:
            return astype(x, FLOAT32) if any(x is y and y.dtype in NARROW_FLOATS for y in typed) else x

        floats = {x.dtype for x in typed if x.dtype in INEXACT and weak_dtype(x) is None}
        result = function(*map(widen, args), **{key: widen(x) for key, x in kwargs.items()})
        return astype(result, floats.pop()) if len(floats) == 1 and result.dtype == FLOAT32 else result

    return wrapper


def promoted(function: Callable[[Array, Array], Array]) -> Callable[[Operand, Operand], Array]:
    """Give a function two arrays of one type, `widened` if that is narrow."""
    compute = widened(function)

    @functools.wraps(function)
    def wrapper(x1: Operand, x2: Operand, /) -> Array:
        return compute(*promote(x1, x2))

    return wrapper


def in_floats(*operands: Operand) -> tuple[list[Array], DType]:
    """The operands in the type to compute in, and the type of the result.

    Narrow floats are computed in float32, and integers in float64, where they keep their digits.
    """
    dtype = result_type(*operands, 0.0)
    wide = FLOAT32 if dtype in NARROW_FLOATS else dtype
    if any(weak_dtype(x) is None and result_type(x).kind in "iu" for x in operands):
        wide = result_type(wide, FLOAT64)
    return [asarray(x, wide) for x in operands], dtype
