"""A graph under construction. Every front end and every pass builds through `Builder.emit`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import starmap
from operator import attrgetter
from typing import Any

from oxfuse.errors import ForeignValue, ShapeRule
from oxfuse.graph import limits as limit
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import Data, as_dtype
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import FrozenDict, Graph, GuardMessage, Node, Origin, Value
from oxfuse.graph.primitives import PRIMITIVES, Kind, infer, work_of
from oxfuse.graph.primitives.registry import Type
from oxfuse.graph.sizes import Guard, Relation
from oxfuse.graph.spec import Spec
from oxfuse.weights.store import Weight

_CORE, _LABORIOUS = Kind.CORE, (Kind.PRODUCT, Kind.POOL, Kind.FACTORIZATION)
_type_of = attrgetter("dtype", "shape")


class Builder:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.origin = Origin()
        """Recorded on every node and guard."""
        self.inputs: dict[Value, Spec] = {}
        self.constants: list[Value] = []
        self.nodes: list[Node] = []
        self.guards: dict[Guard, GuardMessage] = {}
        self.producers: dict[Value, Node | None] = {}
        """Every value so far, with the node that computes it."""
        self._macs = 0
        self._in_bodies = 0
        self._admitted: set[tuple[Shape, int]] = set()
        self._types: dict[Hashable, Sequence[Type]] = {}

    @classmethod
    def reopen(cls, graph: Graph) -> Builder:
        """A builder with the graph's inputs, constants and guards, and no nodes yet."""
        builder = cls(graph.limits)
        builder.inputs = dict(zip(graph.arguments, graph.inputs))
        builder.constants = list(graph.constants)
        builder.guards = dict(graph.guards)
        builder.producers = dict.fromkeys((*graph.arguments, *graph.constants))
        return builder

    def input(self, spec: Spec) -> Value:
        value = self._admit(Value(*spec.value_type))
        self.inputs[value] = spec
        self.producers[value] = None
        return value

    def adopt(self, value: Value) -> None:
        """Take a value of another graph as it is: a constant as a constant, any other as an input."""
        if value.weight is None:
            self.inputs[value] = Spec(value.shape, value.dtype, f"input{len(self.inputs)}")
        else:
            self.constants.append(value)
        self.producers[value] = None

    def constant(self, data: Data | Weight) -> Value:
        """An array is not copied: the caller gives it up."""
        dtype = as_dtype(data.dtype)
        weight = data if isinstance(data, Weight) else Weight.of(data.astype(dtype, copy=False))
        value = self._admit(Value(dtype, weight.shape, weight))
        self.constants.append(value)
        self.producers[value] = None
        return value

    def emit(self, op: str, *inputs: Value, **attributes: Any) -> Node:
        """Check a primitive against its type rule and the limits, and add it."""
        self.check_owned(inputs)
        # Layers repeat their types, and the guards that those need are in place already.
        key = signature(op, inputs, attributes)
        if (types := self._types.get(key)) is None:
            types = infer(op, inputs, attributes, self.require)
            for dtype, shape in types:
                self._check_size(shape, dtype.itemsize)
            if key is not None:
                self._types[key] = types
        node = Node(op, inputs, tuple(starmap(Value, types)), FrozenDict(attributes), self.origin)
        self.count_values(len(types))
        self.append(node)
        return node

    def append(self, node: Node) -> None:
        """Add a node that has been checked already."""
        if PRIMITIVES[node.op].kind in _LABORIOUS and isinstance(macs := work_of(node), int):
            limit.check_macs(self.limits, self._macs + macs)
            self._macs += macs
        self.nodes.append(node)
        for value in node.outputs:
            self.producers[value] = node

    def require(self, left: Dim, relation: Relation, right: Dim, problem: Callable[[], str]) -> None:
        if left == right:
            return
        guard = Guard(left, relation, right)
        if guard in self.guards or (verdict := guard.decide()):
            return
        if verdict is False:
            raise ShapeRule(problem())
        self.guards[guard] = GuardMessage(problem(), self.origin)

    def check_owned(self, values: Sequence[Value]) -> None:
        for value in values:
            if value not in self.producers:
                raise ForeignValue("a value from another builder or trace cannot be used in this one")

    def checkpoint(self) -> Callable[[], None]:
        """A function that removes whatever is added from now on."""
        tables: list[Any] = [self.inputs, self.constants, self.nodes, self.guards, self.producers]
        lengths, macs = list(map(len, tables)), self._macs

        def roll_back() -> None:
            self._macs = macs
            self._types.clear()
            for table, length in zip(tables, lengths):
                while len(table) > length:
                    table.pop() if isinstance(table, list) else table.popitem()

        return roll_back

    def finish(self, results: Sequence[Value], names: Sequence[str]) -> Graph:
        self.check_owned(results)
        return Graph(
            inputs=tuple(self.inputs.values()),
            outputs=tuple(Spec(value.shape, value.dtype, name) for value, name in zip(results, names)),
            arguments=tuple(self.inputs),
            results=tuple(results),
            constants=tuple(self.constants),
            nodes=tuple(self.nodes),
            guards=FrozenDict(self.guards),
            limits=self.limits,
        )

    def count_values(self, count: int, in_body: bool = False) -> None:
        """Count more towards the limit. A loop's body counts each time that it is built."""
        if len(self.producers) + self._in_bodies + count > self.limits.max_values:
            limit.check_values(self.limits, self.limits.max_values + 1)
        self._in_bodies += count * in_body

    def _admit(self, value: Value) -> Value:
        self.count_values(1)
        self._check_size(value.shape, value.dtype.itemsize)
        return value

    def _check_size(self, shape: Shape, itemsize: int) -> None:
        if (shape, itemsize) not in self._admitted:
            limit.check_tensor(self.limits, shape, itemsize)
            self._admitted.add((shape, itemsize))


def signature(op: str, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> Hashable:
    """All that a type rule depends on. None for control flow and boxes, whose attributes are not data."""
    if PRIMITIVES[op].kind is _CORE:
        return None
    return op, *map(_type_of, inputs), *attributes.items()
