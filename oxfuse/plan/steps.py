"""The steps of a plan. Each is plain data that says where its operands lie, and every backend reads it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.model import Node, Origin, Value
from oxfuse.graph.views import View
from oxfuse.plan.contractions import Contraction, WindowAxis
from oxfuse.weights.encoded import Encoded, encoded


@dataclass(frozen=True)
class FusedProgram:
    """Nodes that run together, a tile at a time, with nothing stored between them.

    Each value has the shape `domain`, or broadcasts to it. A program that only loads and stores is a copy.
    """

    domain: Shape
    loads: Mapping[Value, View]
    nodes: tuple[Node, ...]
    stores: Mapping[Value, View]
    whole_rows: bool = False
    """Whether a tile must span the last axis, as for a reduction."""

    def views(self) -> list[View]:
        """Those of the loads and then of the stores, stretched over the domain."""
        return [view.broadcast(self.domain) for view in (*self.loads.values(), *self.stores.values())]


@dataclass(frozen=True)
class Step:
    nodes: tuple[Node, ...]
    """All that it computes. A copy computes none."""
    origin: Origin

    @property
    def program(self) -> FusedProgram | None:
        """The one that stores its results, if a program does."""
        return None

    def operands(self) -> list[View]:
        """What it reads and writes apart from that program."""
        return []

    def views(self) -> list[View]:
        program = self.program
        return self.operands() + ([*program.loads.values(), *program.stores.values()] if program else [])

    @property
    def results(self) -> tuple[Value, ...]:
        return tuple(self.program.stores) if self.program else self.nodes[-1].outputs

    @property
    def name(self) -> str:
        return " ".join(node.op for node in self.nodes) or "copy"

    def __str__(self) -> str:
        return f"{self.name} -> {', '.join(map(str, self.results))}"


@dataclass(frozen=True)
class Fused(Step):
    body: FusedProgram

    @property
    def program(self) -> FusedProgram:
        return self.body


@dataclass(frozen=True)
class Gemm(Step):
    """The first node's sums go straight into the epilogue."""

    work: Contraction
    epilogue: FusedProgram

    @property
    def program(self) -> FusedProgram:
        return self.epilogue

    @property
    def sums(self) -> Value:
        return self.nodes[0].output

    def operands(self) -> list[View]:
        return [self.work.left, *filter(None, [self.work.right])]


@dataclass(frozen=True)
class Conv(Gemm):
    """A convolution or a pool: a GEMM whose left operand is a window that moves over an image."""

    image: View
    axes: tuple[WindowAxis, ...]


class Ranges(NamedTuple):
    """The keys that each query of "attend" sees, and the number by which they are multiplied."""

    starts: View
    ends: View
    key_scale: View


@dataclass(frozen=True)
class Attention(Step):
    """A GEMM, a program over its whole rows, and a GEMM of those rows. The rows are never stored."""

    scoring: Contraction
    scores: Value
    softmax: FusedProgram
    """It starts from `scores`, and its last node gives the left operand of `mixing`."""
    mixing: Contraction
    sums: Value
    epilogue: FusedProgram
    ranges: Ranges | None = None

    @property
    def program(self) -> FusedProgram:
        return self.epilogue

    def operands(self) -> list[View]:
        multiplied = filter(None, [self.scoring.left, self.scoring.right, self.mixing.right])
        return [*multiplied, *self.softmax.loads.values(), *(self.ranges or ())]


@dataclass(frozen=True)
class Indexed(Step):
    """Its indices choose among `size` rows of `inner` elements. All its views are in row-major order."""

    indices: View
    result: View
    size: Dim
    inner: Dim

    @property
    def count(self) -> Dim:
        return dims.product(self.indices.shape)


@dataclass(frozen=True)
class Gather(Indexed):
    """The same indices pick from each of `outer` tables."""

    table: View
    outer: Dim

    @property
    def encoded_table(self) -> Encoded | None:
        """The table, if its rows are those of a matrix that stays narrow or quantized."""
        is_matrix = self.table.is_fixed and self.table.shape == (self.size, self.inner) and self.outer == 1
        return encoded(self.table.as_weight()) if is_matrix else None

    def operands(self) -> list[View]:
        return [self.table, self.indices, self.result]


@dataclass(frozen=True)
class Scatter(Indexed):
    """Updates the result in place. A step before it has put the first operand there."""

    updates: View
    combine: str | None
    """The elementwise primitive that joins a row and its update. Without one, the update replaces the row."""

    def operands(self) -> list[View]:
        return [self.indices, self.updates, self.result]


@dataclass(frozen=True)
class WeightedGather(Step):
    """The primitive "weighted_take". All its views are in row-major order."""

    table: View
    indices: View
    weights: View
    result: View
    axis: int
    from_left: bool

    def operands(self) -> list[View]:
        return [self.table, self.indices, self.weights, self.result]


@dataclass(frozen=True)
class Numbers(Step):
    """Writes the given sizes, or else 0, 1, 2 and so on."""

    result: View
    values: Shape

    def operands(self) -> list[View]:
        return [self.result]


@dataclass(frozen=True)
class Standalone(Step):
    """A primitive that has a kernel to itself on some backend. Both views are in row-major order."""

    operand: View
    result: View

    def operands(self) -> list[View]:
        return [self.operand, self.result]


@dataclass(frozen=True)
class Factorization(Step):
    """A primitive on stacks of matrices, which may have any strides."""

    given: tuple[View, ...]
    factors: tuple[View, ...]

    def operands(self) -> list[View]:
        return [*self.given, *self.factors]
