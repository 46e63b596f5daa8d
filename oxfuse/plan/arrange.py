"""Rearranges a graph so that more of it fuses. No bit changes.

Reductions and scans come to run along the last axis. Transposes and reshapes sink below
elementwise work, which so stays in the layout of whatever computed its operand: that is what
lets it become a product's epilogue, and what keeps a convolutional network channels-last.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.draft import Draft
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, DType
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import PRIMITIVES, Kind, kind_of
from oxfuse.graph.rewrite import prune, rewrite
from oxfuse.numerics.reductions import RUN
from oxfuse.plan import windows
from oxfuse.plan.views import inverse, matching_axes, typical

# The graph has met its own limits, and what is added here takes little memory.
_UNLIMITED = Limits(**{field.name: sys.maxsize for field in fields(Limits)})
# How many views one operation sinks. It bounds the recursion on a long chain of them.
_DEEPEST = 8
# Fewer rows than this cannot keep the threads busy.
_FEW_ROWS = 32


def arrange(graph: Graph) -> Graph:
    return prune(rewrite(replace(graph, limits=_UNLIMITED), _Arranger().rule)[0])


class _Arranger:
    draft: Draft

    def __init__(self) -> None:
        self._age: dict[Value, int] = {}
        """When a value's elements were computed. Inputs and constants, and their views, have none."""
        self._per_row: set[Value] = set()
        """Results of reductions, and what is computed from them alone."""

    def rule(self, draft: Draft, node: Node) -> Sequence[Value] | None:
        self.draft = draft
        if node.op == "transpose":
            return [self._transpose(node.inputs[0], node.attributes["perm"])]
        if node.op == "reshape":
            return [self._reshape(node.inputs[0], node.output.shape)]
        if kind_of(node) in (Kind.REDUCTION, Kind.SCAN):
            return [self._along_rows(node)]
        if (other := windows.cheaper(draft, self._emit, node)) is not None:
            return [other]
        if (sunk := self._sink(node.op, node.inputs, node.attributes, node.outputs[0].shape)) is not None:
            return [sunk]
        self._note(node)
        return None

    def _note(self, node: Node) -> None:
        kind = kind_of(node)
        if kind is not Kind.VIEW:
            self._age.update(dict.fromkeys(node.outputs, len(self.draft.nodes)))
        elif node.inputs[0] in self._age:
            self._age[node.output] = self._age[node.inputs[0]]
        follows = kind is Kind.ELEMENTWISE and not self._per_row.isdisjoint(node.inputs)
        if kind is Kind.REDUCTION or (follows and node.output.shape[-1] == 1):
            self._per_row.add(node.output)

    def _emit(self, op: str, *inputs: Value, **attributes: Any) -> Value:
        node = self.draft.emit(op, *inputs, **attributes)
        self._note(node)
        return node.output

    def _made_by(self, x: Value, op: str) -> Node | None:
        node = self.draft.producers[x]
        return node if node is not None and node.op == op else None

    def _reshape(self, x: Value, shape: Shape) -> Value:
        if before := self._made_by(x, "reshape"):
            x = before.inputs[0]
        return x if x.shape == shape else self._emit("reshape", x, shape=shape)

    def _transpose(self, x: Value, perm: tuple[int, ...]) -> Value:
        if (before := self._made_by(x, "reshape")) and (whole := _on_whole_stretches(before, perm)):
            # Going first, the transpose may cancel another, and the reshape may not have to copy.
            shape = tuple(x.shape[axis] for axis in perm)
            return self._reshape(self._merged_transpose(before.inputs[0], whole), shape)
        return self._merged_transpose(x, perm)

    def _merged_transpose(self, x: Value, perm: tuple[int, ...]) -> Value:
        if before := self._made_by(x, "transpose"):
            x, perm = before.inputs[0], tuple(before.attributes["perm"][axis] for axis in perm)
        return x if perm == tuple(range(len(perm))) else self._emit("transpose", x, perm=perm)

    def _along_rows(self, node: Node) -> Value:
        (x,) = node.inputs
        axes = node.attributes.get("axes", (node.attributes.get("axis"),))
        kept = tuple(axis for axis in range(len(x.shape)) if axis not in axes)
        shape = (*(x.shape[axis] for axis in kept), dims.product(x.shape[axis] for axis in axes))
        rows = self._reshape(self._transpose(x, kept + axes), shape)
        last = {"axes": (len(kept),)} if "axes" in node.attributes else {"axis": len(kept)}
        few_and_long = typical(shape[-1]) > 4 * RUN and typical(dims.product(shape[:-1])) < _FEW_ROWS
        if few_and_long and node.op in ("sum", "mean", "max", "min"):
            result = self._by_runs(node.op, rows)
        else:
            result = self._emit(node.op, rows, **last)
        if kind_of(node) is Kind.SCAN:
            return self._transpose(result, inverse(kept + axes))
        return self._reshape(result, node.output.shape)

    def _by_runs(self, op: str, rows: Value) -> Value:
        """Rule 4's totals of runs as values of their own, so that threads can share one long row."""
        *leading, count = rows.shape
        axis, whole = len(leading), count // RUN
        each = "sum" if op == "mean" else op
        wide = FLOAT64 if each == "sum" and rows.dtype == FLOAT32 else rows.dtype
        totals = []
        # The last run may be empty. Its total, +0 or the far extreme, then changes nothing.
        for start, runs, length in ((0, whole, RUN), (whole * RUN, 1, count - whole * RUN)):
            part = self._emit("slice", rows, axis=axis, start=start, step=1, size=runs * length)
            part = self._cast(self._reshape(part, (*leading, runs, length)), wide)
            totals.append(self._reshape(self._emit(each, part, axes=(axis + 1,)), (*leading, runs)))
        total = self._emit(each, self._emit("concatenate", *totals, axis=axis), axes=(axis,))
        if op == "mean":
            total = self._emit("divide", total, self._cast(self._emit("sizes", values=(count,)), wide))
        return self._cast(total, rows.dtype)

    def _cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self._emit("cast", x, dtype=dtype)

    def _sink(
        self, op: str, inputs: Sequence[Value], attributes: Mapping[str, Any], shape: Shape, depth: int = 0
    ) -> Value | None:
        """The operation done before the view that gives its newest operand, if it can be."""
        elementwise = PRIMITIVES[op].kind is Kind.ELEMENTWISE
        if elementwise and self._per_row.isdisjoint(inputs):
            leaders = [x for x in inputs if x.shape == shape]
        else:
            leaders = list(inputs) if op in ("slice", "concatenate") else []
        leader = max((x for x in leaders if x in self._age), key=self._age.__getitem__, default=None)
        view = None if leader is None or depth == _DEEPEST else self.draft.producers[leader]
        if view is None:
            return None

        def apply(operands: Sequence[Value], shape: Shape, **attributes: Any) -> Value:
            sunk = self._sink(op, operands, attributes, shape, depth + 1)
            return self._emit(op, *operands, **attributes) if sunk is None else sunk

        padded = [(1,) * (len(shape) - len(x.shape)) + x.shape for x in inputs]
        source = view.inputs[0] if view.inputs else None
        if view.op == "transpose":
            perm = view.attributes["perm"]
            back = inverse(perm)
            operands = [
                self._transpose(self._reshape(x, p), back) if x.shape else x for x, p in zip(inputs, padded)
            ]
            moved = {**attributes} if elementwise else {**attributes, "axis": perm[attributes["axis"]]}
            return self._transpose(apply(operands, tuple(shape[axis] for axis in back), **moved), perm)
        # The stretches of an empty array's axes do not say which sizes they share.
        if view.op == "reshape" and elementwise and source is not None and 0 not in shape:
            shapes = [_shape_before(view, p) for p in padded]
            if None not in shapes:
                operands = [
                    self._reshape(x, s) if x.shape and s is not None else x for x, s in zip(inputs, shapes)
                ]
                return self._reshape(apply(operands, source.shape, **attributes), shape)
        return None


def _on_whole_stretches(reshape: Node, perm: tuple[int, ...]) -> tuple[int, ...] | None:
    """The same transpose on the reshape's operand, if it parts no axes that the reshape made together."""
    before, after = reshape.inputs[0].shape, reshape.output.shape
    order = [axis for axis in perm if after[axis] != 1]
    moves = []
    for old, new in matching_axes(before, after):
        axes = [axis for axis in range(len(after))[new] if after[axis] != 1]
        place = order.index(axes[0]) if axes else -1
        if axes and order[place : place + len(axes)] != axes:
            return None
        moves.append((place, range(len(before))[old]))
    return tuple(axis for _, axes_before in sorted(moves, key=lambda move: move[0]) for axis in axes_before)


def _shape_before(reshape: Node, operand: Shape) -> Shape | None:
    """The shape in which an operand broadcasts to the reshape's operand as it does to its result."""
    before, after = reshape.inputs[0].shape, reshape.output.shape
    shape: list[Dim] = []
    for old, new in matching_axes(before, after):
        if operand[new] == after[new]:
            shape += before[old]
        elif all(size == 1 for size in operand[new]):
            shape += [1] * len(before[old])
        else:
            return None
    return tuple(shape)
