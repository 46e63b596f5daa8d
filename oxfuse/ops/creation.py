"""Arrays made from nothing."""

import math
from collections.abc import Iterable

from numpy.typing import DTypeLike

from oxfuse.errors import InvalidAttribute
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Expr
from oxfuse.graph.dtypes import COMPLEX, COMPLEX128, FLOAT64, INTEGERS, as_dtype
from oxfuse.ops.array import Array
from oxfuse.ops.devices import check_device
from oxfuse.ops.elementwise import floor, where
from oxfuse.ops.promotion import Operand, asarray, astype, result_type
from oxfuse.ops.recording import default_float, emit
from oxfuse.ops.shapes import broadcast_to, reshape, to_dim


def full(
    shape: Dim | Iterable[Dim],
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Array:
    check_device(device)
    return broadcast_to(asarray(fill_value, dtype), shape)


def zeros(shape: Dim | Iterable[Dim], dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    return full(shape, 0, dtype=default_float() if dtype is None else dtype, device=device)


def ones(shape: Dim | Iterable[Dim], dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    return full(shape, 1, dtype=default_float() if dtype is None else dtype, device=device)


def full_like(
    x: Operand, /, fill_value: Operand, dtype: DTypeLike | None = None, *, device: str | None = None
) -> Array:
    x = asarray(x)
    return full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype, device=device)


def zeros_like(x: Operand, /, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Operand, /, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    return full_like(x, 1, dtype=dtype, device=device)


def iota(size: Dim) -> Array:
    """0, 1, ... as int64."""
    return emit("iota", size=to_dim(size))


def count_steps(start: Dim, stop: Dim, step: int) -> Dim:
    return dims.maximum(-((start - stop) // step), 0)


def arange(
    start: Dim | float,
    /,
    stop: Dim | float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Array:
    """`start + i * step`, computed in int64, or in float64 and rounded once."""
    check_device(device)
    if stop is None:
        start, stop = 0, start
    if step == 0:
        raise InvalidAttribute("a range's step cannot be zero")
    natural = result_type(start, stop, step)
    if natural.kind != "f":
        values = iota(count_steps(to_dim(start), to_dim(stop), int(step)))
    elif isinstance(start, Expr) or isinstance(stop, Expr) or not math.isfinite((stop - start) / step):
        raise InvalidAttribute("a range of floats needs finite numbers as its ends")
    else:
        values = astype(iota(max(math.ceil((stop - start) / step), 0)), FLOAT64)
    values = values if step == 1 else values * step
    return astype(values if start == 0 else values + start, natural if dtype is None else dtype)


def linspace(
    start: Operand,
    stop: Operand,
    /,
    num: Dim = 50,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Array:
    """`start + i * step` in float64, rounded once. With `endpoint` the last is exactly `stop`."""
    check_device(device)
    wide = COMPLEX128 if result_type(start, stop) in COMPLEX else FLOAT64
    first, last = astype(start, wide), astype(stop, wide)
    steps = dims.maximum(to_dim(num) - 1 if endpoint else to_dim(num), 1)
    index = reshape(iota(num), (num,) + (1,) * max(first.ndim, last.ndim))
    values = where(index == steps, last, index * ((last - first) / steps) + first)
    dtype = result_type(start, stop, 0.0) if dtype is None else as_dtype(dtype)
    return astype(floor(values) if dtype in INTEGERS else values, dtype)


def eye(
    n_rows: Dim,
    n_cols: Dim | None = None,
    /,
    k: Operand = 0,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Array:
    """Ones on diagonal `k`."""
    check_device(device)
    columns = iota(n_rows if n_cols is None else n_cols)
    return astype(
        columns - reshape(iota(n_rows), (n_rows, 1)) == k, default_float() if dtype is None else dtype
    )


def empty(shape: Dim | Iterable[Dim], dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """Zeros, since every bit of a result is determined."""
    return zeros(shape, dtype=dtype, device=device)


def empty_like(x: Operand, /, dtype: DTypeLike | None = None, *, device: str | None = None) -> Array:
    """Zeros, since every bit of a result is determined."""
    return zeros_like(x, dtype=dtype, device=device)
