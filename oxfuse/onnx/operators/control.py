"""If, Loop and Scan."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

import numpy as np

from oxfuse import ops
from oxfuse.errors import IndexOutOfRange, InvalidAttribute, InvalidShape, LimitExceeded, ShapeRule, TypeRule
from oxfuse.graph.dtypes import BOOL, INT64, Data, DType
from oxfuse.onnx.operators.item_forms import knowing_item_forms
from oxfuse.onnx.operators.operands import fixed
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import control
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis
from oxfuse.ops.boxes import is_box, on_host
from oxfuse.ops.control import Arrays

# What may be wrong with a body only because it is not meant to run on operands like these.
_MISFITS = (ShapeRule, IndexOutOfRange, InvalidAttribute, InvalidShape, LimitExceeded)
_ENDLESS = 2**63 - 1


class Body(Protocol):
    """A subgraph. Calling it records its nodes. Its declared types have 0 for each unknown size."""

    inputs: list[tuple[DType, tuple[int, ...]]]
    outputs: list[tuple[DType, tuple[int, ...]]]

    def __call__(self, *arguments: Array) -> Arrays: ...


def _only_element(contents: object, dtype: DType) -> Data:
    if not isinstance(contents, np.ndarray) or (contents.dtype, contents.size) != (dtype, 1):
        raise TypeRule(f"expected a tensor of one {dtype}")
    return contents.reshape(())


def _scalar(x: Array, dtype: DType) -> Array:
    if is_box(x):
        return on_host(_only_element, x, settings=(dtype,), result=(dtype, ()))
    if x.dtype != dtype:
        raise TypeRule(f"expected a tensor of one {dtype}, not of {x.dtype}")
    return ops.reshape(x, ()) if x.ndim else x


@operator("If", boxes=True)
def if_(cond: Array, *, then_branch: Body, else_branch: Body) -> Arrays:
    cond = _scalar(cond, BOOL)
    if ops.known_numbers(cond) is None:
        with suppress(*_MISFITS):
            if (results := control.branch(cond, then_branch, else_branch)) is not None:
                return results
    # One graph cannot serve both choices, so each gets its own, and fails only if it is taken.
    return then_branch() if fixed(cond, "the condition") else else_branch()


@operator("Loop", boxes=True)
def loop(m: Array | None = None, cond: Array | None = None, *initial: Array, body: Body) -> Arrays:
    count = ops.asarray(_ENDLESS) if m is None else _scalar(m, INT64)
    condition = ops.asarray(True) if cond is None else _scalar(cond, BOOL)

    def step(number: Array, carries: Arrays) -> tuple[Array, Arrays, Arrays]:
        pair = zip((number, ops.asarray(True)), body.inputs)
        go_on, *results = body(*(ops.reshape(x, 1) if shape else x for x, (_, shape) in pair), *carries)
        return _scalar(go_on, BOOL), results[: len(carries)], results[len(carries) :]

    def record() -> Arrays:
        last, stacked = control.loop(step, count, condition, initial)
        return [*last, *stacked]

    try:
        return knowing_item_forms(record)
    except _MISFITS:
        if fixed(condition & (count > 0), "whether the loop runs"):
            raise
        return [
            *initial,
            *(ops.zeros((0, *shape), dtype) for dtype, shape in body.outputs[1 + len(initial) :]),
        ]


def _settings(given: Sequence[int] | None, count: int, name: str) -> Sequence[int]:
    if given is not None and len(given) != count:
        raise InvalidAttribute(f"`{name}` needs {count} entries, not {len(given)}")
    return given or [0] * count


def _split(operands: Sequence[Array], scanned: int) -> tuple[Sequence[Array], Sequence[Array]]:
    if not 0 < scanned <= len(operands):
        raise InvalidAttribute(f"cannot scan {scanned} of {len(operands)} inputs")
    return operands[:-scanned], operands[-scanned:]


def _placed_on_host(rows: Data, axis: int, backwards: int) -> Data:
    return np.moveaxis(rows[::-1] if backwards else rows, 0, normal_axis(axis, rows.ndim))


def _placed(rows: Array, axis: int, backwards: int) -> Array:
    if is_box(rows):
        return on_host(_placed_on_host, rows, settings=(axis, backwards))
    return ops.moveaxis(ops.flip(rows, 0) if backwards else rows, 0, axis)


@operator("Scan", since=9)
def scan(
    *operands: Array,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> Arrays:
    initial, xs = _split(operands, num_scan_inputs)
    xs = [ops.moveaxis(x, a, 0) for x, a in zip(xs, _settings(scan_input_axes, len(xs), "scan_input_axes"))]
    backwards = _settings(scan_input_directions, len(xs), "scan_input_directions")

    def step(number: Array, states: Arrays) -> tuple[bool, Arrays, Arrays]:
        slices = [ops.take(x, -1 - number if back else number, axis=0) for x, back in zip(xs, backwards)]
        results = body(*states, *slices)
        return True, results[: len(states)], results[len(states) :]

    last, ys = control.loop(step, ops.asarray(control.common_length(xs), INT64), ops.asarray(True), initial)
    axes = _settings(scan_output_axes, len(ys), "scan_output_axes")
    directions = _settings(scan_output_directions, len(ys), "scan_output_directions")
    return [*last, *map(_placed, ys, axes, directions)]


@operator("Scan", since=8)
def batched_scan(
    sequence_lens: Array | None = None,
    *operands: Array,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> Arrays:
    """Each row of the batch is scanned on its own. Past its length its states stay, and it emits zeros."""
    _, scanned = _split(operands, num_scan_inputs)
    backwards = _settings(directions, num_scan_inputs, "directions")
    batch, longest = scanned[0].shape[:2]

    def one_row(_: Arrays, row: Arrays) -> tuple[Arrays, Arrays]:
        length, (initial, xs) = row[0], _split(row[1:], num_scan_inputs)

        def step(number: Array, states: Arrays) -> tuple[bool, Arrays, Arrays]:
            inside, from_end = number < length, ops.maximum(length - 1 - number, 0)
            slices = [ops.take(x, from_end if back else number, axis=0) for x, back in zip(xs, backwards)]
            results = body(*states, *slices)
            ys = [ops.where(inside, y, ops.zeros_like(y)) for y in results[len(states) :]]
            return True, [ops.where(inside, new, old) for new, old in zip(results, states)], ys

        last, ys = control.loop(step, ops.asarray(longest, INT64), ops.asarray(True), initial)
        return [], [*last, *ys]

    lengths = ops.full(batch, longest, INT64) if sequence_lens is None else sequence_lens
    return ops.scan(one_row, [], [lengths, *operands])[1]
