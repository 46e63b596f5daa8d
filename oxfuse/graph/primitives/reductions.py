"""Reductions and scans."""

from collections.abc import Collection, Sequence

from oxfuse.graph.dims import show
from oxfuse.graph.dtypes import (
    BOOL,
    INT64,
    NUMBERS,
    WIDE_FLOATS,
    DType,
)
from oxfuse.graph.model import Value
from oxfuse.graph.primitives.registry import (
    Kind,
    Require,
    Type,
    check_axes,
    primitive,
    shared_dtype,
    with_size,
)


def _reduction(names: Sequence[str], allowed: Collection[DType]) -> None:
    @primitive(Kind.REDUCTION, *names)
    def rule(require: Require, x: Value, *, axes: tuple[int, ...]) -> list[Type]:
        check_axes(x, axes)
        return [
            (shared_dtype([x], allowed), tuple(1 if i in axes else size for i, size in enumerate(x.shape)))
        ]


_reduction(["sum", "prod"], NUMBERS)
_reduction(["mean"], WIDE_FLOATS)
_reduction(["max", "min"], NUMBERS | {BOOL})


@primitive(Kind.REDUCTION, "argmax", "argmin")
def _arg_extreme(require: Require, x: Value, *, axis: int) -> list[Type]:
    shared_dtype([x], NUMBERS | {BOOL})
    check_axes(x, [axis])
    require(1, "is at most", x.shape[axis], lambda: f"axis {axis} of {show(x.shape)} is empty")
    return [(INT64, with_size(x.shape, axis, 1))]


@primitive(Kind.SCAN, "cumulative_sum", "cumulative_prod")
def _scan(require: Require, x: Value, *, axis: int) -> list[Type]:
    check_axes(x, [axis])
    return [(shared_dtype([x], NUMBERS), x.shape)]
