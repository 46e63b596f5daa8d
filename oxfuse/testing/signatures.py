"""The ways to call the primitives, read off their type rules, so that a new one is tested at once."""

import itertools
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from oxfuse.graph.dtypes import BOOL, DType
from oxfuse.graph.model import Value
from oxfuse.graph.primitives import PRIMITIVES, Kind, infer
from oxfuse.ops.array import Array
from oxfuse.ops.recording import emit
from oxfuse.testing.data import DTYPES


class Signature(NamedTuple):
    op: str
    operands: tuple[DType, ...]
    attributes: Mapping[str, Any]

    def __call__(self, *operands: Array, **attributes: Any) -> Array:
        return emit(self.op, *operands, **{**self.attributes, **attributes})


@cache
def elementwise(dtype: DType) -> list[Signature]:
    """Every elementwise primitive whose last operand has this type, with every type to convert to."""
    operands = [(dtype,), (dtype, dtype), (dtype, dtype, dtype), (BOOL, dtype, dtype)]
    plain = [_accepting(Kind.ELEMENTWISE, each, {}) for each in dict.fromkeys(operands)]
    conversions = [_accepting(Kind.ELEMENTWISE, (dtype,), {"dtype": other}) for other in DTYPES]
    return list(itertools.chain(*plain, *conversions))


@cache
def over_axes(dtype: DType) -> list[Signature]:
    """The reductions that take `axes`."""
    return _accepting(Kind.REDUCTION, (dtype,), {"axes": (0,)})


@cache
def along_an_axis(dtype: DType) -> list[Signature]:
    """The reductions and scans that take one `axis`."""
    return [
        found for kind in (Kind.REDUCTION, Kind.SCAN) for found in _accepting(kind, (dtype,), {"axis": 0})
    ]


def _accepting(kind: Kind, operands: tuple[DType, ...], attributes: Mapping[str, Any]) -> list[Signature]:
    accepted = []
    for op in (op for op, primitive in PRIMITIVES.items() if primitive.kind is kind):
        try:
            infer(op, [Value(dtype, (1,)) for dtype in operands], attributes, lambda *_: None)
        except TypeError:  # A TypeRule, or a rule with other parameters.
            continue
        accepted.append(Signature(op, operands, attributes))
    return accepted
