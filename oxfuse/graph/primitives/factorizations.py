"""Factorizations and linear systems (rule 15). `ops/matrices/definitions/` says what each one computes.

Operands and results are stacks [batch, parts, rows, columns]. A complex stack has two parts, real and
imaginary, and a real one has one.
"""

from collections.abc import Collection, Sequence

from oxfuse.errors import ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, show
from oxfuse.graph.dtypes import FLOAT64, WIDE_FLOATS, DType
from oxfuse.graph.model import Value
from oxfuse.graph.primitives.registry import Kind, Require, Type, primitive, shared_dtype


def _check(require: Require, a: Value, square: bool, allowed: Collection[DType] = (FLOAT64,)) -> None:
    shared_dtype([a], allowed)
    if len(a.shape) != 4 or a.shape[1] not in (1, 2):
        raise ShapeRule(f"a stack of matrices is [batch, 1 or 2, rows, columns], not {show(a.shape)}")
    if square:
        require(a.shape[2], "equals", a.shape[3], lambda: f"the matrices {show(a.shape)} are not square")


def _like(a: Value, rows: Dim, columns: Dim) -> Type:
    return a.dtype, (*a.shape[:2], rows, columns)


def _real_column(a: Value, rows: Dim) -> Type:
    return a.dtype, (a.shape[0], 1, rows, 1)


def _check_columns(a: Value, columns: Dim, least: Dim) -> None:
    if columns not in (0, a.shape[2], least):
        raise ShapeRule(f"a factor of {show(a.shape)} cannot have {columns} columns")


@primitive(Kind.FACTORIZATION, "solve")
def _solve(require: Require, a: Value, b: Value) -> list[Type]:
    for x in (a, b):
        _check(require, x, x is a, WIDE_FLOATS)
    for have, want in zip(b.shape[:3], a.shape):
        require(have, "equals", want, lambda: f"the sides {show(b.shape)} do not fit {show(a.shape)}")
    return [(shared_dtype([a, b]), b.shape)]


@primitive(Kind.FACTORIZATION, "solve_triangular")
def _solve_triangular(require: Require, a: Value, b: Value, *, lower: bool, unit: bool) -> Sequence[Type]:
    return _solve(require, a, b)


@primitive(Kind.FACTORIZATION, "cholesky")
def _cholesky(require: Require, a: Value) -> list[Type]:
    _check(require, a, True, WIDE_FLOATS)
    return [(a.dtype, a.shape)]


@primitive(Kind.FACTORIZATION, "lu")
def _lu(require: Require, a: Value) -> list[Type]:
    _check(require, a, False)
    return [(a.dtype, a.shape), _real_column(a, a.shape[2])]


@primitive(Kind.FACTORIZATION, "qr")
def _qr(require: Require, a: Value, *, columns: Dim) -> list[Type]:
    _check(require, a, False)
    _check_columns(a, columns, dims.minimum(*a.shape[2:]))
    return [_like(a, a.shape[2], columns), _like(a, dims.minimum(*a.shape[2:]), a.shape[3])]


@primitive(Kind.FACTORIZATION, "eigh")
def _eigh(require: Require, a: Value, *, vectors: bool) -> list[Type]:
    _check(require, a, True)
    return [_real_column(a, a.shape[2]), _like(a, a.shape[2], a.shape[2] if vectors else 0)]


@primitive(Kind.FACTORIZATION, "schur")
def _schur(require: Require, a: Value, *, vectors: bool) -> list[Type]:
    _check(require, a, True)
    return [(a.dtype, a.shape), _like(a, a.shape[2], a.shape[2] if vectors else 0)]


@primitive(Kind.FACTORIZATION, "svd")
def _svd(require: Require, a: Value, *, columns: Dim) -> list[Type]:
    _check(require, a, False)
    _check_columns(a, columns, a.shape[3])
    rows, order = a.shape[2:]
    require(order, "is at most", rows, lambda: f"the matrices {show(a.shape)} are wide")
    return [_real_column(a, order), _like(a, rows, columns), _like(a, order, 0 if columns == 0 else order)]
