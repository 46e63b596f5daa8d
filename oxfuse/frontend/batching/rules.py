"""How each primitive takes a batch, which is the first axis of a mapped operand and of every result.

No primitive's bits depend on other rows, so a row has those of the unmapped call.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import INT64
from oxfuse.graph.primitives import PRIMITIVES, Kind
from oxfuse.ops import control
from oxfuse.ops.array import Array


@dataclass(frozen=True)
class Call:
    """A primitive, of whose operands at least one is mapped."""

    op: str
    operands: Sequence[Array]
    mapped: Sequence[bool]
    attributes: dict[str, Any]
    size: Dim
    active: Array | None
    """The rows that a condition lets come here. The others may hold anything, and must cause no error."""

    def emit(self, *operands: Array, **changes: Any) -> Array:
        return ops.emit(self.op, *operands, **self.attributes | changes)

    def whole(self, i: int) -> Array:
        """An operand with the batch axis, whether or not it is mapped."""
        return self.operands[i] if self.mapped[i] else for_each_row(self.operands[i], self.size)

    def aligned(self) -> list[Array]:
        """The operands, ready to broadcast."""
        rank = max(x.ndim - mapped for x, mapped in zip(self.operands, self.mapped))
        return [_padded(x, rank) if mapped else x for x, mapped in zip(self.operands, self.mapped)]

    def indices(self) -> Array:
        indices = self.operands[1]
        return choose(self.active, indices, 0) if self.mapped[1] and self.active is not None else indices

    def only(self, i: int) -> bool:
        return self.mapped[i] and sum(self.mapped) == 1


# None if the primitive must be called for each row.
Rule: TypeAlias = Callable[[Call], Array | None]
RULES: dict[str, Rule] = {}


def batched(call: Call) -> Sequence[Array]:
    if PRIMITIVES[call.op].kind is Kind.FACTORIZATION:
        return _factorization(call)
    rule = RULES.get(call.op) or _BY_KIND.get(PRIMITIVES[call.op].kind)
    if rule and (result := rule(call)) is not None:
        return [result]
    return row_by_row(lambda *row: ops.emit_all(call.op, *row, **call.attributes), call.operands, call.mapped)


def row_by_row(
    function: Callable[..., Sequence[Array]], operands: Sequence[Array], mapped: Sequence[bool]
) -> list[Array]:
    def step(_: list[Array], slices: list[Array]) -> tuple[list[Array], Sequence[Array]]:
        rows = iter(slices)
        return [], function(*(next(rows) if each else x for x, each in zip(operands, mapped)))

    return control.scan(step, [], [x for x, each in zip(operands, mapped) if each])[1]


def for_each_row(x: Array, size: Dim) -> Array:
    return ops.broadcast_to(x, (size, *x.shape))


def choose(rows: Array, yes: Array, no: Array | int) -> Array:
    """`where`, by a bool for each row."""
    return ops.where(_padded(rows, yes.ndim - 1), yes, no)


def _padded(x: Array, rank: int) -> Array:
    """With axes of 1 after the batch, so that a row has this rank."""
    return x if x.ndim > rank else ops.reshape(x, (x.shape[0], *[1] * (rank + 1 - x.ndim), *x.shape[1:]))


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _broadcasting(call: Call) -> Array:
    return call.emit(*call.aligned())


@_rule("slice", "weighted_take")
def _along_axes(call: Call) -> Array | None:
    if not call.only(0):
        return None
    if "axes" in call.attributes:
        return call.emit(*call.operands, axes=tuple(axis + 1 for axis in call.attributes["axes"]))
    return call.emit(*call.operands, axis=call.attributes["axis"] + 1)


_BY_KIND: dict[Kind, Rule] = {
    Kind.ELEMENTWISE: _broadcasting,
    Kind.COMPLEX: _broadcasting,
    Kind.REDUCTION: _along_axes,
    Kind.SCAN: _along_axes,
}


@_rule("reshape")
def _reshape(call: Call) -> Array:
    return call.emit(*call.operands, shape=(call.size, *call.attributes["shape"]))


@_rule("broadcast")
def _broadcast(call: Call) -> Array:
    shape: Shape = call.attributes["shape"]
    return call.emit(_padded(call.operands[0], len(shape)), shape=(call.size, *shape))


@_rule("transpose")
def _transpose(call: Call) -> Array:
    return call.emit(*call.operands, perm=(0, *(axis + 1 for axis in call.attributes["perm"])))


@_rule("concatenate")
def _concatenate(call: Call) -> Array:
    return call.emit(*map(call.whole, range(len(call.operands))), axis=call.attributes["axis"] + 1)


@_rule("take")
def _take(call: Call) -> Array:
    x, axis = call.operands[0], call.attributes["axis"]
    if not call.mapped[1]:
        return call.emit(*call.operands, axis=axis + 1)
    if not call.mapped[0]:
        return ops.moveaxis(call.emit(x, call.indices()), axis, 0)
    return call.emit(ops.merge_axes(x, 0, axis + 2), _in_lines(call.indices(), x.shape[: axis + 2]), axis=0)


@_rule("scatter")
def _scatter(call: Call) -> Array:
    x, indices = call.whole(0), call.indices() if call.mapped[1] else ops.expand_dims(call.operands[1])
    return ops.reshape(
        call.emit(ops.merge_axes(x, 0, 2), _in_lines(indices, x.shape[:2]), call.whole(2)), x.shape
    )


def _in_lines(indices: Array, sizes: Shape) -> Array:
    """Each row's indices along the last of these axes, as indices into the one axis that they all make."""
    *outer, size = sizes
    starts = ops.reshape(ops.iota(dims.product(outer)) * size, (*outer, *[1] * (indices.ndim - 1)))
    # Taking from 0, 1, ... checks each index, and counts it from the front.
    return starts + _padded(ops.take(ops.iota(size), ops.astype(indices, INT64)), starts.ndim - 1)


@_rule("matmul", "matmul_bytes")
def _matmul(call: Call) -> Array:
    a, b = call.operands
    if call.op == "matmul" and call.only(1) and (a.ndim, b.ndim, b.shape[-1]) == (2, 3, 1):
        return ops.expand_dims(call.emit(ops.squeeze(b, -1), a.mT), -1)  # One product for all the vectors.
    return _broadcasting(call)


@_rule("attend")
def _attend(call: Call) -> Array | None:
    if call.mapped[-1]:
        return None
    q, *others = call.aligned()
    # The ranges must not be the only operands that have the batch.
    return call.emit(q if any(call.mapped[:3]) else _padded(call.whole(0), others[2].ndim - 1), *others)


@_rule(
    "convolve", "convolve_transposed", "convolve_bytes", "window_sum", "window_max", "argsort", "tree_votes"
)
def _own_batch(call: Call) -> Array | None:
    """The first operand has a batch axis already, which takes ours in."""
    if not call.only(0):
        return None
    x, *others = call.operands
    result = call.emit(ops.merge_axes(x, 0, 2), *others)
    return ops.reshape(result, (*x.shape[:2], *result.shape[1:]))


def _factorization(call: Call) -> list[Array]:
    stacks = [call.whole(i) for i in range(len(call.operands))]
    results = ops.emit_all(call.op, *(ops.merge_axes(x, 0, 2) for x in stacks), **call.attributes)
    return [ops.reshape(y, (*stacks[0].shape[:2], *y.shape[1:])) for y in results]


@_rule("searchsorted", "lookup")
def _search(call: Call) -> Array | None:
    return call.emit(*call.operands) if call.only(1 if call.op == "searchsorted" else 0) else None
