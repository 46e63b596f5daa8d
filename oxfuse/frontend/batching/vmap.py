"""`vmap`'s arguments and results."""

import operator
from collections.abc import Iterator
from typing import Any

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule, TypeRule
from oxfuse.frontend import trees
from oxfuse.frontend.batching.rows import map_rows
from oxfuse.frontend.batching.rules import for_each_row
from oxfuse.frontend.calls import Function, callable_anywhere, check_function, traced
from oxfuse.frontend.trace_builder import blaming_lines
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.ops.array import Array


def vmap(fun: Function, in_axes: Any = 0, out_axes: Any = 0, *, axis_size: Dim | None = None) -> Function:
    """A function that applies `fun` to each row of its arguments, and stacks the results.

    `in_axes` gives the axis of the rows, or None for an argument that all rows share: one for all
    positional arguments, or a tuple with one for each, which may nest as they do. Keyword arguments
    have their rows first. `out_axes` does the same for the results.
    """
    check_function(fun, "can be mapped")
    for axis in trees.leaves((in_axes, out_axes)):
        if axis is not None and (isinstance(axis, bool) or not hasattr(axis, "__index__")):
            raise InvalidAttribute(f"an axis of vmap is an integer or None, not {axis!r}")

    def mapped(*args: Any, **kwargs: Any) -> Any:
        axes = [*_axes(in_axes, args, "in_axes"), *_axes(0, kwargs, "")]
        leaves = trees.leaves((args, kwargs))
        operands = [_rows_first(x, axis) for x, axis in zip(leaves, axes) if axis is not None]
        size = _common_size(
            ([] if axis_size is None else [ops.to_dim(axis_size)]) + [x.shape[0] for x in operands]
        )
        returned = None

        @blaming_lines()
        def of_row(*rows: Array) -> list[Array]:
            nonlocal returned
            remaining = iter(rows)
            given = (x if axis is None else next(remaining) for x, axis in zip(leaves, axes))
            row_args, row_kwargs = trees.refilled((args, kwargs), given)
            returned = traced(fun(*row_args, **row_kwargs))
            return trees.leaves(returned, Array)

        alike = [x if x.shape[0] == size else ops.reshape(x, (size, *x.shape[1:])) for x in operands]
        results = zip(*map_rows(of_row, alike, size))
        places = iter(_axes(out_axes, returned, "out_axes"))

        def result(leaf: Array | None) -> Array | None:
            axis = next(places)
            return None if leaf is None else _placed(*next(results), axis, size)

        return trees.mapped(result, returned)

    return callable_anywhere(mapped, fun)


def _axes(axes: Any, tree: Any, name: str) -> Iterator[int | None]:
    """The axis for each leaf of the tree. One axis serves all the leaves of a container."""
    given, parts = trees.children(axes), trees.children(tree)
    if given is None:
        yield from (None if axes is None or x is None else operator.index(axes) for x in trees.leaves(tree))
        return
    if parts is not None and not isinstance(axes, dict) and not isinstance(tree, dict):
        given, parts = dict(enumerate(axes)), dict(enumerate(tree))
    if parts is None or given.keys() != parts.keys():
        found = "one array" if parts is None else f"the entries {list(parts)}"
        raise TypeRule(f"`{name}` has the entries {list(given)}, but stands for {found}")
    for key, part in parts.items():
        yield from _axes(given[key], part, f"{name}.{key}")


def _rows_first(leaf: Any, axis: int) -> Array:
    x = ops.asarray(leaf)
    if not -x.ndim <= axis < x.ndim:
        raise ShapeRule(
            f"cannot map axis {axis} of an argument of the shape {dims.show(x.shape)}; "
            "one that all rows share has None in `in_axes`"
        )
    return ops.moveaxis(x, axis, 0)


def _common_size(sizes: list[Dim]) -> Dim:
    if not sizes:
        raise InvalidAttribute("vmap needs an argument to map, or an `axis_size`")
    size = next((each for each in sizes if isinstance(each, int)), sizes[0])
    for each in sizes:
        ops.require(each, "equals", size, lambda: f"the mapped axes differ in size: {dims.show(sizes)}")
    return size


def _placed(y: Array, mapped: bool, axis: int | None, size: Dim) -> Array:
    if axis is not None:
        return ops.moveaxis(y if mapped else for_each_row(y, size), 0, axis)
    if mapped:
        raise ShapeRule("a result that differs between the rows cannot have None in `out_axes`")
    return y
