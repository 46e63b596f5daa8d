"""Reductions and scans of a row whose element `i` comes to lane `i mod 32` (rules 4, 5 and 9)."""

import numpy as np

from oxfuse.graph.dtypes import FLOAT64, FLOATS, INT64, DType
from oxfuse.graph.model import Node
from oxfuse.kernel.builder import KernelBuilder, Scalar
from oxfuse.numerics.tables import ALONG_AXES

_STEPS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def is_float_sum(node: Node) -> bool:
    """Whether the node is cut into runs."""
    return node.op in ("sum", "mean") and node.output.dtype in FLOATS


def _is_chain(node: Node) -> bool:
    """Whether each term waits for the one before it."""
    return node.op.startswith("cumulative") or (node.op == "prod" and node.output.dtype in FLOATS)


def _masked(k: KernelBuilder, x: Scalar, inside: Scalar | None, neutral: Scalar) -> Scalar:
    return x if inside is None else k.apply("where", inside, x, neutral)


class Fold:
    """Each lane folds its own terms, and then the lanes are folded."""

    def __init__(self, k: KernelBuilder, op: str, dtype: DType) -> None:
        self._k, self._op = k, op
        self._neutral = k.constant(ALONG_AXES[op](np.empty(0, dtype), (0,))[0])
        self._held = k.accumulator(self._neutral)

    def add(self, x: Scalar, column: Scalar, inside: Scalar | None) -> Scalar:
        """Take a term in the lanes that are `inside` the row, or in all. Gives the result so far."""
        term = _masked(self._k, x.astype(self._held.dtype), inside, self._neutral)
        self._held.value = result = self._k.apply(_STEPS[self._op], self._held.value, term)
        return result

    def total(self) -> Scalar:
        return self._k.reduce(self._op, self._held.value)


class _FirstExtreme(Fold):
    """Each lane also keeps the column at which its extreme last changed."""

    def __init__(self, k: KernelBuilder, op: str, dtype: DType) -> None:
        super().__init__(k, op, dtype)
        self._column = k.accumulator(k.lane)

    def add(self, x: Scalar, column: Scalar, inside: Scalar | None) -> Scalar:
        before = self._held.value
        after = super().add(x, column, inside)
        self._column.value = self._k.apply("where", self._same(before, after), self._column.value, column)
        return after

    def total(self) -> Scalar:
        has_it = self._same(self._held.value, super().total())
        return self._k.reduce("min", self._k.apply("where", has_it, self._column.value, np.iinfo(INT64).max))

    def _same(self, a: Scalar, b: Scalar) -> Scalar:
        """Bits tell the zeros apart, and make all NaNs one."""
        if a.dtype in FLOATS:
            a, b = (self._k.apply("bitcast", x, dtype=f"int{8 * x.dtype.itemsize}") for x in (a, b))
        return a == b


class _Chain(Fold):
    """Every lane holds the result so far. It enters the scan of the next 32 terms through the first."""

    def __init__(self, k: KernelBuilder, op: str, dtype: DType) -> None:
        self._k, self._op = k, op
        # Adding to -0 changes nothing, where adding -0 to +0 would lose its sign.
        self._neutral = k.constant(1 if op == "prod" else -0.0 if dtype in FLOATS else 0, dtype)
        self._held = k.accumulator(self._neutral)

    def add(self, x: Scalar, column: Scalar, inside: Scalar | None) -> Scalar:
        k = self._k
        term = _masked(k, x.astype(self._held.dtype), inside, self._neutral)
        term = k.apply("where", k.lane == 0, k.apply(_STEPS[self._op], self._held.value, term), term)
        result = k.scan(f"cumulative_{self._op}", term)
        self._held.value = k.shuffle(result, k.lanes - 1)
        return result

    def total(self) -> Scalar:
        return self._held.value


def start_fold(k: KernelBuilder, node: Node) -> Fold:
    """A mean is its sum. Sums and products of floats are in float64, for the caller to round."""
    dtype = node.inputs[0].dtype
    if _is_chain(node):
        return _Chain(k, node.op.removeprefix("cumulative_"), FLOAT64 if dtype in FLOATS else dtype)
    if is_float_sum(node):
        return Fold(k, "sum", FLOAT64)
    if node.op.startswith("arg"):
        return _FirstExtreme(k, node.op.removeprefix("arg"), dtype)
    return Fold(k, node.op, dtype)
