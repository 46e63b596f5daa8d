"""Numbers as strings, and back."""

from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import FLOAT64, INT64, INTEGERS, OBJECT, DType
from oxfuse.graph.model import Value
from oxfuse.graph.primitives.registry import Kind, Require, Type, primitive, shared_dtype


@primitive(Kind.HOST, "format_numbers")
def _format_numbers(require: Require, x: Value) -> list[Type]:
    shared_dtype([x], INTEGERS | {FLOAT64})
    return [(OBJECT, x.shape)]


@primitive(Kind.HOST, "parse_numbers")
def _parse_numbers(require: Require, x: Value, *, dtype: DType) -> list[Type]:
    shared_dtype([x], {OBJECT})
    if dtype not in (INT64, FLOAT64):
        raise TypeRule(f"strings are read as int64 or float64, not {dtype}")
    return [(dtype, x.shape)]
