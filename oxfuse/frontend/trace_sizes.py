"""Arithmetic in the dimensions of a spec, such as `"2 * n + 1"`."""

import ast
import operator
from collections.abc import Callable

from oxfuse.errors import InvalidShape
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim

_OPERATORS: dict[type, Callable[[Dim, Dim], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def parse_dim(size: Dim | str) -> Dim | str:
    """A text with no operator in it is the name of a symbol, whatever else it holds."""
    if not isinstance(size, str) or set(size).isdisjoint("+-*/%"):
        return size
    try:
        return _evaluate(ast.parse(size.strip(), mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError):
        raise InvalidShape(
            f"the dimension {size!r} is not made of names, whole numbers, brackets, +, -, * and //"
        ) from None


def _evaluate(node: ast.expr) -> Dim:
    match node:
        case ast.Name(name):
            return dims.symbol(name)
        case ast.Constant(int(number)):
            return number
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(left), _evaluate(right))
    raise ValueError(node)
