"""Products of many factors. They mix the parts at each step, so each is a loop (rule 5)."""

from oxfuse import ops
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import COMPLEX128, INT64
from oxfuse.ops import control
from oxfuse.ops.array import Array
from oxfuse.ops.control import Arrays, LoopBody

__all__ = ["cumulative_prod", "prod", "scatter_product"]


def _repeat(body: LoopBody, count: Dim, start: Array) -> tuple[Arrays, Arrays]:
    return control.loop(body, ops.asarray(count, INT64), ops.asarray(True), [start])


def _running_products(rows: Array, stacked: bool) -> Array:
    """Along the first axis: all of them, or only the last."""

    def step(number: Array, carries: Arrays) -> tuple[bool, Arrays, Arrays]:
        factor = ops.astype(ops.take(rows, number, axis=0), COMPLEX128)
        # A first factor of 1 would turn an infinity into NaN.
        product = ops.where(number == 0, factor, carries[0] * factor)
        return True, [product], [ops.astype(product, rows.dtype)] if stacked else []

    (last,), every = _repeat(step, rows.shape[0], ops.ones(rows.shape[1:], COMPLEX128))
    return every[0] if stacked else ops.astype(last, rows.dtype)


def prod(z: Array, axes: tuple[int, ...]) -> Array:
    rows = ops.merge_axes(ops.moveaxis(z, axes, range(len(axes))), 0, len(axes))
    result = ops.expand_dims(_running_products(rows, stacked=False), axes)
    return ops.with_custom_vjp("prod", result, z, axes=axes)


def cumulative_prod(z: Array, axis: int) -> Array:
    products = ops.moveaxis(_running_products(ops.moveaxis(z, axis, 0), stacked=True), 0, axis)
    return ops.with_custom_vjp("cumulative_prod", ops.reshape(products, z.shape), z, axis=axis)


def scatter_product(z: Array, indices: Array, updates: Array) -> Array:
    """The primitive `scatter` with `combine="multiply"`."""
    places, rows = ops.reshape(indices, indices.size), ops.merge_axes(updates, 0, indices.ndim)

    def step(number: Array, carries: Arrays) -> tuple[bool, Arrays, Arrays]:
        place = ops.take(places, number, axis=0)
        product = ops.take(carries[0], place, axis=0) * ops.take(rows, number, axis=0)
        return True, [ops.scatter(carries[0], place, product)], []

    (result,), _ = _repeat(step, indices.size, z)
    return ops.with_custom_vjp(
        "scatter", ops.reshape(result, z.shape), z, indices, updates, combine="multiply"
    )
