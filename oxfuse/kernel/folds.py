"""Reductions and scans of a row whose element `i` comes to lane `i mod 32` (rules 4, 5 and 9)."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT64, FLOATS, INT64, DType
from oxfuse.graph.model import Node
from oxfuse.kernel.builder import KernelBuilder, Scalar
from oxfuse.numerics.reductions import CHUNK
from oxfuse.numerics.tables import ALONG_AXES

# Rule 4's lanes.
WARP = 32
# Chunks of chunks of chunks hold 2**42 terms, which is more than any memory does.
_MAX_CHUNK_LEVELS = 2
# What a Relay may take of the local memory of the smallest GPU.
RELAY_BYTES = 40 << 10

_STEPS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def is_float_sum(node: Node) -> bool:
    """Whether the node is cut into chunks."""
    return node.op in ("sum", "mean") and node.output.dtype in FLOATS


def is_chain(node: Node) -> bool:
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

    def masked(self, x: Scalar, inside: Scalar | None) -> Scalar:
        """A term that changes nothing in the lanes that are not `inside`."""
        return _masked(self._k, x, inside, self._neutral.astype(x.dtype))

    def state(self) -> list[Scalar]:
        """A lane's result so far. Another fold can add the first as a term, at the last as its column."""
        return [self._held.value]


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

    def state(self) -> list[Scalar]:
        return [self._held.value, self._column.value]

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
    if is_chain(node):
        return _Chain(k, node.op.removeprefix("cumulative_"), FLOAT64 if dtype in FLOATS else dtype)
    if is_float_sum(node):
        return Fold(k, "sum", FLOAT64)
    if node.op.startswith("arg"):
        return _FirstExtreme(k, node.op.removeprefix("arg"), dtype)
    return Fold(k, node.op, dtype)


def finished(node: Node, total: Scalar, length: Scalar) -> Scalar:
    """A reduction's result, given its fold's total."""
    return (total / length.astype(FLOAT64) if node.op == "mean" else total).astype(node.output.dtype)


def in_chunks(
    k: KernelBuilder, run: Callable[[Scalar, Scalar], list[Scalar]], sums: int, length: Dim
) -> list[Scalar]:
    """Some float sums of `length` terms. `run(start, stop)` gives those of one chunk."""

    def totals_of(depth: int, start: Scalar, stop: Scalar) -> list[Scalar]:
        """The totals of chunks are terms of a sum in turn, `depth` times over."""
        if depth == 0:
            return run(start, stop)
        span, folds = CHUNK**depth, [Fold(k, "sum", FLOAT64) for _ in range(sums)]
        totals = [k.accumulator(0.0, FLOAT64) for _ in folds]
        with k.range(start, stop, span) as first:
            parts = totals_of(depth - 1, first, k.apply("minimum", first + span, stop))
            for fold, total, part in zip(folds, totals, parts):
                fold.add(part, first, first / span % WARP == k.lane)
                total.value = part
        # A single chunk, the usual case, is its own total.
        with k.when(stop - start > span):
            for fold, total in zip(folds, totals):
                total.value = fold.total()
        return [total.value for total in totals]

    longest = dims.bounds(length)[1] if sums else 0
    depth = sum(longest > CHUNK ** (level + 1) for level in range(_MAX_CHUNK_LEVELS))
    return totals_of(depth, k.constant(0), k.extent(length))


def term_bytes(reductions: Sequence[Node]) -> int:
    """The local memory that a Relay needs for each column."""
    return sum(dtype.itemsize for dtype in {node.inputs[0].dtype for node in reductions})


class Relay:
    """In a group of many warps, all compute terms and hand them to the first, which folds them in order."""

    def __init__(self, k: KernelBuilder, reductions: Sequence[Node], turns: int) -> None:
        """Each lane brings `turns` terms at a time."""
        self._k, self.span = k, turns * k.lanes
        dtypes = dict.fromkeys(node.inputs[0].dtype for node in reductions)
        self._terms = {dtype: k.local(self.span, dtype) for dtype in dtypes}

    def fold(self, fold: Fold, terms: Sequence[tuple[Scalar, Scalar | None]], column: Scalar) -> None:
        """Each term comes with the lanes that have it. `column` is that of a folding lane's first."""
        k, local = self._k, self._terms[terms[0][0].dtype]
        for turn, (x, inside) in enumerate(terms):
            local[k.lane + turn * k.lanes] = fold.masked(x, inside)
        k.barrier()
        # Many loads at once hide each other's wait.
        step = WARP * math.gcd(self.span // WARP, 32)
        with k.when(k.lane < WARP), k.range(0, self.span, step) as first:
            for offset, x in [(offset, local[first + k.lane + offset]) for offset in range(0, step, WARP)]:
                fold.add(x, column + first + offset, None)
        k.barrier()
