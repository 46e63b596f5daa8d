"""What can be known of small tensors while a graph is built.

Exporters compute shapes with ordinary nodes (Shape, Gather, Concat). Following their values,
as numbers or as symbolic dimensions, lets a Reshape at the end see a shape and not a tensor.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from oxfuse.errors import OxfuseError, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import BOOL, INT32, INT64, OBJECT, Data, DType
from oxfuse.graph.model import Node, Value
from oxfuse.graph.primitives import Kind, can_precompute, kind_of

# Runs one node whose attributes hold no symbols. The reference backend supplies it.
# One that raises an OxfuseError leaves the node to the run.
Evaluator: TypeAlias = Callable[[Node, Sequence[Data]], Sequence[Data]]
# Whether it may be taken that each first size is at most the second: `ops.specialize`.
Specialize: TypeAlias = Callable[[Iterable[tuple[Dim, Dim]], Callable[[], str]], bool]

_LARGEST = 1024
# Each comparison of symbolic sizes takes a proof. No list of sizes or pads is longer than this.
_MAX_PROOFS = 64
_POLYNOMIAL = ("add", "subtract", "multiply", "negative", "cast", "sum", "prod")
_SIZE_TYPES = {INT32, INT64, BOOL}


def _truncating_divide(a: Dim, b: Dim) -> Dim:
    sign = (1 - 2 * dims.less(a, 0)) * (1 - 2 * dims.less(b, 0))
    return 0 if b == 0 else dims.maximum(a, -a) // dims.maximum(b, -b) * sign


# Booleans are the dimensions 0 and 1.
_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _truncating_divide,
    "remainder": lambda a, b: (a - _truncating_divide(a, b) * b) * dims.differs(b, 0),
    "negative": operator.neg,
    "abs": lambda a: dims.maximum(a, -a),
    "maximum": dims.maximum,
    "minimum": dims.minimum,
    "equal": lambda a, b: 1 - dims.differs(a, b),
    "less": dims.less,
    "less_equal": lambda a, b: 1 - dims.less(b, a),
    "where": lambda condition, a, b: condition * a + (1 - condition) * b,
    "cast": lambda a: a,
}
_LOGIC: dict[str, Callable[..., Dim]] = {
    "bitwise_and": dims.minimum,
    "bitwise_or": dims.maximum,
    "bitwise_xor": lambda a, b: a + b - 2 * a * b,
    "cast": lambda a: dims.differs(a, 0),
}
_REDUCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


class PartialEvaluator:
    """Contents by value. An integer or boolean tensor that depends on symbols is an array of Dims.

    Dims never wrap, and int32 and int64 do. So contents hold only while each step that led to them
    stays in the range of its type. Reading them specializes the graph for that, or else they are unknown.
    """

    def __init__(self, evaluate: Evaluator, specialize: Specialize) -> None:
        self.evaluate, self._specialize = evaluate, specialize
        self._contents: dict[Value, Data] = {}
        self._waiting: dict[Value, Node] = {}
        self._conditions: dict[Value, dict[tuple[Dim, Dim], None]] = {}
        """Ordered sets of pairs, of which the first must be at most the second."""
        self.elements: dict[Value, tuple[Value, ...]] = {}
        """The tensors in each box that is known to hold a sequence of just those."""

    def contents(self, value: Value) -> Data | None:
        contents, conditions = self._followed(value), self._conditions.get(value)
        if conditions and not self._specialize(
            conditions, lambda: "a computed size overflows its integer type"
        ):
            return None
        return contents

    def _followed(self, value: Value) -> Data | None:
        # Most values are never asked for, so each is computed only now, after those that it needs.
        wanted = [value]
        while wanted:
            node = self._waiting.get(wanted[-1])
            if node is not None and (first := [x for x in node.inputs if x in self._waiting]):
                wanted += first
                continue
            if node is not None:
                self._compute(node)
                del self._waiting[node.output]
            wanted.pop()
        return self._contents.get(value, value.data)

    def assume(self, value: Value, contents: Data) -> None:
        """Take it that the value has these contents in every run of the graph."""
        self._contents[value] = contents
        self._conditions.pop(value, None)
        self._waiting.pop(value, None)

    def numbers(self, value: Value) -> Data | None:
        """The contents, if they depend on no symbol."""
        contents = self._followed(value)
        return self.contents(value) if contents is not None and contents.dtype == value.dtype else None

    def learn(self, node: Node) -> None:
        """Follow one node, whose inputs have been seen."""
        for x in node.inputs:
            if x.weight is None and x not in self._waiting and x not in self._contents:
                return
        if len(node.outputs) == 1 and can_precompute(node):
            shape = node.output.shape
            if dims.is_static(shape) and dims.at_most(dims.product(shape), _LARGEST):
                self._waiting[node.output] = node

    def _compute(self, node: Node) -> None:
        if not all(x.weight is not None or x in self._contents for x in node.inputs):
            return
        result = node.output
        operands = [each for x in node.inputs if (each := self._followed(x)) is not None]
        conditions = {pair: None for x in node.inputs for pair in self._conditions.get(x, ())}
        moves = kind_of(node) is Kind.VIEW or node.op in ("concatenate", "take")
        if node.op == "sizes":
            contents: Data | None = np.array(node.attributes["values"], OBJECT)
        elif node.needed_symbols() or not (moves or all(x.size <= _LARGEST for x in operands)):
            return
        elif all(x.dtype == value.dtype for x, value in zip(operands, node.inputs)):
            contents = self._run(node, operands)
        elif moves:
            symbolic_indices = node.op == "take" and operands[1].dtype == OBJECT
            contents = None if symbolic_indices else self._run(node, operands)
        else:
            try:
                contents = _symbolic(node, operands)
            except ShapeRule:
                return  # The expression has grown too intricate, so the run computes it.
            if contents is not None and result.dtype != BOOL:
                conditions |= dict.fromkeys(_keep_in_range(contents, result.dtype))
        if contents is not None:
            if contents.dtype != result.dtype and not dims.symbols(contents.flat):
                contents = _wrapped(contents).astype(result.dtype)
            self._contents[result] = contents
            if conditions:
                self._conditions[result] = conditions

    def _run(self, node: Node, operands: Sequence[Data]) -> Data | None:
        try:
            return self.evaluate(node, operands)[0]
        except OxfuseError:
            return None  # The node fails if it runs, which it may never do.


def _wrapped(contents: Data) -> Data:
    return np.array([int(x) % 2**64 for x in contents.flat], np.uint64).reshape(contents.shape)


def _keep_in_range(contents: Data, dtype: DType) -> list[tuple[Dim, Dim]]:
    """Wrap the numbers in place, and return the conditions under which the other elements do not wrap."""
    half = 1 << (8 * dtype.itemsize - 1)
    conditions: list[tuple[Dim, Dim]] = []
    for index, dim in np.ndenumerate(contents):
        if not isinstance(dim, dims.Expr):
            contents[index] = (int(dim) + half) % (2 * half) - half
            continue
        low, high = dims.bounds(dim)
        if low < -half:
            conditions.append((-half, dim))
        if high >= half:
            conditions.append((dim, half - 1))
    return conditions


def _symbolic(node: Node, operands: Sequence[Data]) -> Data | None:
    if not {value.dtype for value in (*node.inputs, node.output)} <= _SIZE_TYPES:
        return None
    is_polynomial = node.output.dtype != BOOL and node.op in _POLYNOMIAL
    if not is_polynomial and not dims.at_most(dims.product(node.output.shape), _MAX_PROOFS):
        return None
    rules = _ARITHMETIC | _LOGIC if node.output.dtype == BOOL else _ARITHMETIC
    operands = [x if x.dtype == OBJECT else x.astype(INT64).astype(OBJECT) for x in operands]
    result = np.empty(node.output.shape, OBJECT)
    if node.op in _REDUCTIONS and result.size == 1:
        result[...] = functools.reduce(rules[_REDUCTIONS[node.op]], operands[0].flat)
    elif node.op in rules:
        for index, elements in zip(np.ndindex(result.shape), np.broadcast(*operands, result)):
            result[index] = rules[node.op](*elements[:-1])
    else:
        return None
    return result
