"""Writes a program of the operation-level language."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from oxfuse.errors import DuplicateName, ForeignValue, InvalidAttribute, NoOutputs, ShapeRule, TypeRule
from oxfuse.graph.dims import Dim, Shape, show
from oxfuse.graph.model import FrozenDict, Node, Origin, Value
from oxfuse.graph.primitives import broadcast_shapes, infer, with_size
from oxfuse.graph.sizes import Guard, Relation
from oxfuse.graph.spec import as_dim, as_shape
from oxfuse.graph.views import Buffer, View, dense_strides
from oxfuse.kernel.lowering import lower
from oxfuse.kernel.operands import Number, Operators, element_type, literal, operand_types
from oxfuse.kernel.program import Program
from oxfuse.kernel.ssa import Kernel
from oxfuse.kernel.verify import primitive_dtype
from oxfuse.numerics.tables import ALONG_AXES
from oxfuse.weights.store import Weight


class Tile(Operators):
    """An array that a program computes. Its operators broadcast."""

    def __init__(self, builder: ProgramBuilder, value: Value) -> None:
        self._builder, self.value = builder, value
        self.dtype, self.shape = value.dtype, value.shape

    def _apply(self, op: str, *operands: Any, dtype: DTypeLike | None = None) -> Tile:
        return self._builder.apply(op, *operands, dtype=dtype)


def _require(left: Dim, relation: Relation, right: Dim, problem: Callable[[], str]) -> None:
    """A launch checks no shapes, so sizes must broadcast whatever the symbols are."""
    verdict = Guard(left, relation, right).decide()
    if verdict is False or (verdict is None and relation == "stretches to"):
        raise ShapeRule(problem())


def _signed(dim: Dim | str) -> Dim:
    return int(dim) if isinstance(dim, int | np.integer) else as_dim(dim)


class ProgramBuilder:
    """Builds a kernel from operations on whole arrays. Sizes are ints, or the names of symbols."""

    def __init__(self, name: str = "kernel") -> None:
        self.name = name
        self._parameters: dict[Buffer | Value, str] = {}
        self._loads: dict[Value, View] = {}
        self._nodes: list[Node] = []
        self._stores: list[tuple[Value, View]] = []
        self._axis: int | None = None

    def buffer(self, name: str, dtype: DTypeLike = "float32") -> Buffer:
        """The next parameter: an array."""
        buffer = Buffer(element_type(dtype), ())
        self._declare(buffer, name)
        return buffer

    def scalar(self, name: str, dtype: DTypeLike = "float32") -> Tile:
        """The next parameter: a number."""
        value = Value(element_type(dtype), ())
        self._declare(value, name)
        return Tile(self, value)

    def constant(self, number: Number, dtype: DTypeLike | None = None) -> Tile:
        data = literal(number, dtype)
        return self._load(Buffer(data.dtype, (), Weight.of(data)).whole())

    def load(
        self,
        buffer: Buffer,
        shape: Iterable[Dim | str],
        strides: Iterable[Dim | str] | None = None,
        offset: Dim | str = 0,
    ) -> Tile:
        """What the buffer holds at the launch. Strides count elements, and are row-major by default."""
        return self._load(self._view(buffer, as_shape(shape), strides, offset))

    def apply(self, op: str, *operands: Tile | Number, dtype: DTypeLike | None = None) -> Tile:
        """An elementwise primitive. `dtype` is for "cast" and "bitcast"."""
        values = [*map(self._operand, operands, operand_types(op, operands, dtype))]
        attributes = {} if dtype is None else {"dtype": element_type(dtype)}
        primitive_dtype(op, [x.dtype for x in values], attributes)
        return self._emit(op, values, attributes)

    def reduce(self, op: str, x: Tile, axis: int = -1) -> Tile:
        """A reduction, which leaves its axis with size 1, or a scan. Those of a program share one axis."""
        if op not in ALONG_AXES:
            raise InvalidAttribute(f"{op!r} is not a reduction or scan; those are {', '.join(ALONG_AXES)}")
        value = self._operand(x)
        rank = len(value.shape)
        if not -rank <= axis < rank:
            raise InvalidAttribute(f"{show(value.shape)} has no axis {axis}")
        axis %= rank
        if self._axis not in (None, axis - rank):
            raise InvalidAttribute(f"this program already reduces along axis {self._axis}")
        one_axis = op.startswith(("arg", "cumulative"))
        result = self._emit(op, [value], {"axis": axis} if one_axis else {"axes": (axis,)})
        self._axis = axis - rank
        return result

    def store(
        self, buffer: Buffer, x: Tile, strides: Iterable[Dim | str] | None = None, offset: Dim | str = 0
    ) -> None:
        value = self._operand(x)
        view = self._view(buffer, value.shape, strides, offset)
        if value.dtype != buffer.dtype:
            raise TypeRule(f"cannot store {value.dtype} in a buffer of {buffer.dtype}; use astype")
        self._stores.append((value, view))

    def lower(self) -> Kernel:
        """The program in SSA. It serves every size of its symbols, on a grid of any size."""
        if not self._stores:
            raise NoOutputs("the program stores nothing")
        domain = broadcast_shapes(_require, (), *(value.shape for value in self._loads))
        storable = [domain]
        if (axis := self._axis) is not None:
            storable.append(with_size(domain, len(domain) + axis, 1))
            for x in (node.inputs[0] for node in self._nodes if node.op in ALONG_AXES):
                if x.shape[axis] != domain[axis]:
                    raise ShapeRule(f"a program over {show(domain)} cannot reduce rows of {x.shape[axis]}")
        for value, _ in self._stores:
            if (1,) * (len(domain) - len(value.shape)) + value.shape not in storable:
                raise ShapeRule(f"a program over {show(domain)} cannot store {show(value.shape)}")
        return lower(
            Program(self.name, domain, self._parameters, self._loads, self._nodes, self._stores, axis)
        )

    def _declare(self, parameter: Buffer | Value, name: str) -> None:
        if name in self._parameters.values():
            raise DuplicateName(f"two parameters are named `{name}`", name=name)
        self._parameters[parameter] = name

    def _view(
        self, buffer: Buffer, shape: Shape, strides: Iterable[Dim | str] | None, offset: Dim | str
    ) -> View:
        if not isinstance(buffer, Buffer) or buffer not in self._parameters:
            raise ForeignValue("expected a buffer of this program")
        if any(view.buffer is buffer for _, view in self._stores):
            raise InvalidAttribute(f"a store to `{self._parameters[buffer]}` must be its last use")
        steps = dense_strides(shape) if strides is None else tuple(map(_signed, strides))
        if len(steps) != len(shape):
            raise ShapeRule(f"the shape {show(shape)} cannot have the strides {show(steps)}")
        return View(
            buffer, shape, tuple(0 if n == 1 else step for n, step in zip(shape, steps)), as_dim(offset)
        )

    def _load(self, view: View) -> Tile:
        value = Value(view.dtype, view.shape)
        self._loads[value] = view
        return Tile(self, value)

    def _operand(self, x: Tile | Number, dtype: DTypeLike | None = None) -> Value:
        tile = x if isinstance(x, Tile) else self.constant(x, dtype)
        if tile._builder is not self:
            raise ForeignValue("a value of another program cannot be used in this one")
        return tile.value

    def _emit(self, op: str, inputs: list[Value], attributes: dict[str, Any]) -> Tile:
        result = Value(*infer(op, inputs, attributes, _require)[0])
        self._nodes.append(Node(op, tuple(inputs), (result,), FrozenDict(attributes), Origin()))
        return Tile(self, result)
