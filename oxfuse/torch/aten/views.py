"""Views, and other operators that only move elements to places that their arguments decide."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from oxfuse import ops
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import BOOL, COMPLEX, UINT8, as_dtype, real_dtype
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis
from oxfuse.torch.aten.checks import checked
from oxfuse.torch.aten.table import RULES, Result, converted, rule

_RESHAPES = """view.default _unsafe_view squeeze unsqueeze _reshape_alias _reshape_copy alias detach clone
    lift_fresh_copy"""
_COPIED = """view.default squeeze unsqueeze _reshape_alias alias detach expand permute transpose.int t
    slice.Tensor select.int split split_with_sizes unbind diagonal unfold"""


def with_an_axis(x: Array) -> Array:
    """PyTorch takes a scalar's axis to be 0 or -1."""
    return x if x.ndim else x[None]


@rule(*_RESHAPES.split(), native=True)
def reshape(x: Array, shape: Any = None, strides: Any = None) -> Array:
    return x


@rule("expand", native=True)
def expand(x: Array, shape: Shape, implicit: bool, result: Result) -> Array:
    return ops.broadcast_to(x, result.shape)


@rule("permute", native=True)
def permute(x: Array, axes: Sequence[int]) -> Array:
    return ops.permute_dims(x, axes)


@rule("transpose.int", "t", native=True)
def transpose(x: Array, first: int = 0, second: int = -1) -> Array:
    return ops.swapaxes(x, first, second) if x.ndim else x


@rule("slice.Tensor", native=True)
def slice_of(x: Array, axis: int, start: Dim | None, end: Dim | None, step: int, result: Result) -> Array:
    first = ops.slice_window(x.shape[axis], start, None, 1)[0]
    return (
        ops.window(x, axis, first, result.shape[axis], step)
        if result.shape[axis] != 0
        else x[_along(x, axis, slice(0))]
    )


def _along(x: Array, axis: int, key: Any) -> tuple[Any, ...]:
    return *[slice(None)] * normal_axis(axis, x.ndim), key


@rule("select.int", native=True)
def select(x: Array, axis: int, index: Dim) -> Array:
    return x[_along(x, axis, index)]


@rule("slice_scatter", native=True)
def slice_scatter(x: Array, part: Array, axis: int, start: Dim | None, end: Dim | None, step: int) -> Array:
    return ops.update_at(x, _along(x, axis, slice(start, end, step)), converted(part, x.dtype), "copy")


@rule("select_scatter", native=True)
def select_scatter(x: Array, part: Array, axis: int, index: Dim) -> Array:
    return ops.update_at(x, _along(x, axis, index), converted(part, x.dtype), "copy")


@rule("slice_backward", native=True)
def slice_backward(g: Array, shape: Shape, axis: int, start: Dim, end: Dim, step: int) -> Array:
    return slice_scatter(ops.zeros(shape, g.dtype), g, axis, start, end, step)


@rule("select_backward", native=True)
def select_backward(g: Array, shape: Shape, axis: int, index: Dim) -> Array:
    return select_scatter(ops.zeros(shape, g.dtype), g, axis, index)


@rule("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes", native=True)
def split(x: Array, sizes: Any, axis: int, result: Sequence[Result]) -> list[Array]:
    counts = [each.shape[axis] for each in result]
    return [ops.window(x, axis, start, count) for start, count in zip(accumulate(counts, initial=0), counts)]


@rule("unbind", native=True)
def unbind(x: Array, axis: int, result: Sequence[Result]) -> list[Array]:
    return [select(x, axis, i) for i in range(len(result))]


@rule("cat", native=True)
def cat(parts: Sequence[Array], axis: int, result: Result) -> Array:
    # A vector of no elements may stand among tensors of any rank.
    parts = [converted(x, result.dtype) for x in parts if x.shape != (0,)]
    return ops.concat(parts, axis) if parts else ops.zeros(result.shape, result.dtype)


@rule("stack", "_stack", native=True)
def stack(parts: Sequence[Array], axis: int, result: Result) -> Array:
    return ops.stack([converted(x, result.dtype) for x in parts], axis)


@rule("tril", native=True)
def tril(x: Array, diagonal: Dim) -> Array:
    return ops.tril(x, diagonal)


@rule("triu", native=True)
def triu(x: Array, diagonal: Dim) -> Array:
    return ops.triu(x, diagonal)


@rule("flip", native=True)
def flip(x: Array, axes: Sequence[int]) -> Array:
    return ops.flip(with_an_axis(x), axes)


@rule("rot90", native=True)
def rot90(x: Array, turns: int, axes: Sequence[int]) -> Array:
    for _ in range(turns % 4):
        x = ops.swapaxes(ops.flip(x, axes[1]), *axes)
    return x


@rule("roll", native=True)
def roll(x: Array, shifts: Sequence[Dim], axes: Sequence[int]) -> Array:
    if x.size == 0:
        return x
    x = with_an_axis(x) if axes else ops.reshape(x, x.size)
    for shift, axis in zip(shifts, axes or [0]):
        moved = shift % x.shape[axis]
        x = ops.concat(ops.split_sizes(x, [x.shape[axis] - moved, moved], axis)[::-1], axis)
    return x


@rule("repeat", native=True)
def repeat(x: Array, counts: Shape) -> Array:
    return ops.tile(x, counts)


@rule("repeat_interleave.Tensor", native=True)
def repeated_positions(counts: Array, output_size: Dim | None, result: Result) -> Array:
    fits = ops.all(counts >= 0) & (ops.sum(counts) == result.shape[0])
    ends = checked(
        ops.cumulative_sum(counts), fits, "repeats cannot be negative, and must add up to output_size"
    )
    return ops.searchsorted(ends, ops.iota(result.shape[0]), "right")


@rule("narrow_copy", native=True)
def narrow(x: Array, axis: int, start: Dim, length: Dim) -> Array:
    return ops.window(x, axis, ops.from_the_front(start, x.shape[axis]), length)


@rule("diagonal", native=True)
def diagonal(x: Array, offset: int, first: int, second: int) -> Array:
    return ops.diagonal(x, offset, first, second)


@rule("diagonal_scatter", native=True)
def diagonal_scatter(x: Array, part: Array, offset: int, first: int, second: int) -> Array:
    steps = ops.iota(part.shape[-1])
    key = ..., steps + max(-offset, 0), steps + max(offset, 0)
    y = ops.update_at(ops.moveaxis(x, (first, second), (-2, -1)), key, converted(part, x.dtype), "copy")
    return ops.moveaxis(y, (-2, -1), (first, second))


@rule("diag_embed", native=True)
def diag_embed(x: Array, offset: int, first: int, second: int, result: Result) -> Array:
    return diagonal_scatter(ops.zeros(result.shape, x.dtype), x, offset, first, second)


@rule("diagonal_backward", native=True)
def diagonal_backward(g: Array, shape: Shape, offset: int, first: int, second: int) -> Array:
    return diagonal_scatter(ops.zeros(shape, g.dtype), g, offset, first, second)


def _windows(length: Dim, size: Dim, step: Dim) -> Array:
    return ops.iota((length - size) // step + 1)[:, None] * step + ops.iota(size)


@rule("unfold", native=True)
def unfold(x: Array, axis: int, size: Dim, step: Dim) -> Array:
    if x.ndim == 0:
        return ops.broadcast_to(x, (size,))
    return ops.moveaxis(ops.take(x, _windows(x.shape[axis], size, step), axis), axis % x.ndim + 1, -1)


@rule("unfold_backward")
def unfold_backward(g: Array, shape: Shape, axis: int, size: Dim, step: Dim) -> Array:
    """Windows add up in their order."""
    if not shape:
        return ops.sum(g)
    updates = ops.moveaxis(g, -1, axis % len(shape) + 1)
    return ops.scatter(
        ops.zeros(shape, g.dtype), _windows(shape[axis], size, step), updates, axis, combine="add"
    )


@rule("view.dtype", "view_copy.dtype", native=True)
def reinterpreted(x: Array, dtype: Any, result: Result) -> Array:
    """Little-endian, as on every device."""
    x = ops.stack([ops.real(x), ops.imag(x)], -1) if x.dtype in COMPLEX else x
    wanted = UINT8 if result.dtype == BOOL else real_dtype(result.dtype)
    have, want = (8 * each.itemsize for each in (x.dtype, wanted))
    bits = ops.astype(x, UINT8) if x.dtype == BOOL else ops.bitcast(x, f"uint{have}")
    wide, ratio = as_dtype(f"uint{max(have, want)}"), max(have // want, want // have)
    shifts = ops.astype(ops.iota(ratio) * min(have, want), wide)
    if have > want:
        bits = ops.astype(bits[..., None] >> shifts, f"uint{want}")
    elif have < want:
        bits = ops.sum(
            ops.astype(ops.reshape(bits, (x.size // ratio, ratio)), wide) << shifts, -1, dtype=wide
        )
    y = ops.bitcast(bits, wanted)
    if result.dtype not in COMPLEX:
        return y
    pairs = ops.reshape(y, (*result.shape, 2))
    return ops.make_complex(pairs[..., 0], pairs[..., 1])


for _name in _COPIED.split():
    _packet, _dot, _overload = _name.partition(".")
    RULES[f"{_packet}_copy{_dot}{_overload}"] = RULES[_name]
