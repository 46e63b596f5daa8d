"""Finds the chains of floats that norms and activations spend their time in."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import cache

from oxfuse._kernels.loops import FunctionLoop, Loop, vector_loop
from oxfuse.backends.cpu.instructions import Chain
from oxfuse.graph.dtypes import FLOAT32, INTEGERS, WIDE_FLOATS, DType
from oxfuse.graph.model import Node, Value
from oxfuse.plan.steps import FusedProgram

# In float32, and spelled so that no rounding mode can change it.
_SQRT_2 = float.fromhex("0x1.6a09e6p0")
# Each routine's steps, from the last. None stands for the result of the step before.
_ROUTINES: dict[str, list[tuple[str, *tuple[float | None, ...]]]] = {
    "sigmoid": [("divide", 1, None), ("add", 1, None), ("exp", None), ("negative", None)],
    "gelu_gate": [("add", None, 1), ("erf", None), ("divide", None, _SQRT_2)],
}
_ROUTINE_CYCLES = 3
# For an operation, those that one loop can do just before it.
_PAIRS = {"add": ("multiply",), "multiply": ("add", "multiply", "divide"), "divide": ("subtract",)}
_COMMUTING = ("add", "multiply")


class FloatChains:
    def __init__(self, program: FusedProgram, producers: Mapping[Value, Node], isa: str) -> None:
        self._producers, self._isa = producers, isa
        self._readers = Counter([*program.stores, *(x for node in program.nodes for x in node.inputs)])

    def ending_in(self, y: Value) -> Chain | None:
        if y.dtype not in WIDE_FLOATS or (node := self._producers.get(y)) is None:
            return None
        if node.op == "where":
            return self._leaky(node) or self._zeroed(node)
        return self._routine(node) or self._pair(node)

    def _inner(self, x: Value, *ops: str, readers: int = 1) -> Node | None:
        """The node behind a value, if it is one of these and nothing else needs it."""
        node = self._producers.get(x)
        return node if node and node.op in ops and self._readers[x] == readers else None

    def _routine(self, node: Node) -> Chain | None:
        if node.output.dtype != FLOAT32:
            return None
        for x, gate in _orders(node) if node.op == "multiply" else ():
            if (inner := self._inner(gate, "divide")) and self._operand(inner, "sigmoid") is x:
                return _function("silu", x, node.output, self._isa)
        for name in _ROUTINES:
            if operand := self._operand(node, name):
                return _function(name, operand, node.output, self._isa)
        return None

    def _operand(self, last: Node, routine: str) -> Value | None:
        """What a routine starts from, if it ends in this node."""
        x = None
        for op, *numbers in _ROUTINES[routine]:
            node = last if x is None else self._inner(x, op)
            if node is None or node.op != op:
                return None
            inputs = next((each for each in _orders(node) if list(map(_number, each)) == numbers), None)
            if inputs is None:
                return None
            x = inputs[numbers.index(None)]
        return x

    def _pair(self, node: Node) -> Chain | None:
        # A sum down columns adds float32s to float64s.
        if node.op not in _PAIRS or node.inputs[0].dtype != node.inputs[1].dtype:
            return None
        for first, last in _orders(node):
            if (inner := self._inner(first, *_PAIRS[node.op])) and not self._routine(inner):
                return self._chain(f"{inner.op}_{node.op}", node, *inner.inputs, last)
            if (
                first is last
                and node.op == "multiply"
                and (inner := self._inner(first, "subtract", readers=2))
            ):
                return self._chain("squared_difference", node, *inner.inputs)
        return None

    def _leaky(self, node: Node) -> Chain | None:
        """`where(x < 0, x * slope, x)`"""
        condition, scaled, x = node.inputs
        test, product = self._inner(condition, "less"), self._inner(scaled, "multiply")
        if test and product and (test.inputs[0], _number(test.inputs[1]), product.inputs[0]) == (x, 0, x):
            return self._chain("leaky", node, *product.inputs)
        return None

    def _zeroed(self, node: Node) -> Chain | None:
        """`where(i == j, 0, x)`, for integers as wide as `x`"""
        condition, zero, x = node.inputs
        test, number = self._inner(condition, "equal"), _number(zero)
        if test is None or number != 0 or math.copysign(1, number) < 0:
            return None
        fits = test.inputs[0].dtype in INTEGERS and test.inputs[0].dtype.itemsize == x.dtype.itemsize
        return self._chain("zero_where_equal", node, *test.inputs, x) if fits else None

    def _chain(self, name: str, node: Node, *operands: Value) -> Chain:
        return Chain(_loop(name, len(operands), node.output.dtype, self._isa), node.output, (), operands)


def _orders(node: Node) -> tuple[tuple[Value, ...], ...]:
    return (node.inputs, node.inputs[::-1]) if node.op in _COMMUTING else (node.inputs,)


def _number(x: Value) -> float | None:
    return None if x.weight is None or x.weight.size != 1 else float(x.weight.array().item())


def _function(name: str, x: Value, y: Value, isa: str) -> Chain:
    return Chain(FunctionLoop([FLOAT32], FLOAT32, isa, name), y, (x,), cycles=_ROUTINE_CYCLES)


@cache
def _loop(name: str, arity: int, dtype: DType, isa: str) -> Loop:
    loop = vector_loop([dtype] * arity, dtype, isa, name, dtype.itemsize)
    assert loop is not None
    return loop
