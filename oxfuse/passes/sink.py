"""Sinks transposes and reshapes below elementwise work, so that more of a graph fuses.

That work then stays in the layout of whatever computed its operand. This is what lets it become a GEMM's
epilogue, and what keeps a convolutional network channels-last.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from oxfuse.graph.builder import Builder
from oxfuse.graph.dims import Shape
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import PRIMITIVES, Kind, kind_of
from oxfuse.graph.rewrite import rewrite
from oxfuse.graph.views import inverse, matching_axes
from oxfuse.passes.batches import split_batches
from oxfuse.passes.layout import broadcast_shape_after, made_by, reshaped, transposed

# How many views one operation sinks. It bounds the recursion on a long chain of them.
_MAX_DEPTH = 8


def sink_views(graph: Graph) -> tuple[Graph, int]:
    return rewrite(split_batches(graph)[0], _Sinker().rule)


class _Sinker:
    builder: Builder

    def __init__(self) -> None:
        self._ages: dict[Value, int] = {}
        self._per_row: set[Value] = set()
        """Results of reductions, and what is computed from them alone."""

    def rule(self, builder: Builder, node: Node) -> Sequence[Value] | None:
        self.builder = builder
        if node.op == "transpose":
            return [self._transpose(node.inputs[0], node.attributes["perm"])]
        if node.op == "reshape":
            return [reshaped(builder, node.inputs[0], node.output.shape)]
        if (sunk := self._sink(node.op, node.inputs, node.attributes, node.outputs[0].shape)) is not None:
            return [sunk]
        self._noted(node)
        return None

    def _age(self, x: Value) -> int:
        """When a value's elements were computed. Inputs and constants, and their views, have 0."""
        while x not in self._ages and (view := self.builder.producers[x]) is not None:
            x = view.inputs[0]
        return self._ages.get(x, 0)

    def _noted(self, node: Node) -> Value:
        kind = kind_of(node)
        age = self._age(node.inputs[0]) if kind is Kind.VIEW else len(self._ages) + 1
        self._ages.update(dict.fromkeys(node.outputs, age))
        follows = kind is Kind.ELEMENTWISE and not self._per_row.isdisjoint(node.inputs)
        if kind is Kind.REDUCTION or (follows and node.output.shape[-1] == 1):
            self._per_row.add(node.output)
        return node.outputs[0]

    def _transpose(self, x: Value, perm: tuple[int, ...]) -> Value:
        if (before := made_by(self.builder, x, "reshape")) and (earlier := _before_reshape(before, perm)):
            # Going first, the transpose may cancel another, and the reshape may not have to copy.
            shape = tuple(x.shape[axis] for axis in perm)
            return reshaped(self.builder, transposed(self.builder, before.inputs[0], earlier), shape)
        return transposed(self.builder, x, perm)

    def _sink(
        self, op: str, inputs: Sequence[Value], attributes: Mapping[str, Any], shape: Shape, depth: int = 0
    ) -> Value | None:
        """The operation done before the view that gives its newest operand, if it can be."""
        elementwise = PRIMITIVES[op].kind is Kind.ELEMENTWISE
        # Indices that leave the rank as it is pick along an axis as a slice does.
        indices = inputs[1:] if op == "take" and len(inputs[1].shape) == 1 else ()
        inputs = inputs[:1] if indices else inputs
        if elementwise and self._per_row.isdisjoint(inputs):
            leaders = [x for x in inputs if x.shape == shape]
        else:
            parts = inputs if indices or op in ("slice", "concatenate") else []
            leaders = [x for x in parts if made_by(self.builder, x, "transpose")]
        leader = max((x for x in leaders if self._age(x)), key=self._age, default=None)
        view = None if leader is None or depth == _MAX_DEPTH else self.builder.producers[leader]
        if view is None:
            return None

        def apply(operands: Sequence[Value], shape: Shape, **attributes: Any) -> Value:
            sunk = self._sink(op, operands, attributes, shape, depth + 1)
            return self._noted(self.builder.emit(op, *operands, **attributes)) if sunk is None else sunk

        padded = [(1,) * (len(shape) - len(x.shape)) + x.shape for x in inputs]
        source = view.inputs[0] if view.inputs else None
        if view.op == "transpose":
            perm = view.attributes["perm"]
            back = inverse(perm)
            operands = [
                self._transpose(reshaped(self.builder, x, p), back) if x.shape else x
                for x, p in zip(inputs, padded)
            ]
            moved = {**attributes} if elementwise else {**attributes, "axis": perm[attributes["axis"]]}
            return self._transpose(
                apply([*operands, *indices], tuple(shape[axis] for axis in back), **moved), perm
            )
        # The reshape of an empty array does not say which sizes its axes share.
        if view.op == "reshape" and elementwise and source is not None and 0 not in shape:
            shapes = [broadcast_shape_after(shape, source.shape, p) for p in padded]
            if None not in shapes:
                operands = [
                    reshaped(self.builder, x, s) if x.shape and s is not None else x
                    for x, s in zip(inputs, shapes)
                ]
                return reshaped(self.builder, apply(operands, source.shape, **attributes), shape)
        return None


def _before_reshape(reshape: Node, perm: tuple[int, ...]) -> tuple[int, ...] | None:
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
