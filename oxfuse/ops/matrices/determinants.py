"""Determinants, from the pivots of the LU factorization."""

from typing import NamedTuple

from oxfuse import ops
from oxfuse.ops.array import Array
from oxfuse.ops.matrices.factors import packed_lu
from oxfuse.ops.matrices.operands import (
    as_square,
    in_double,
    inexact_type,
    ldexp,
    main_diagonal,
    rough_log2,
    rounded,
    with_rule,
)
from oxfuse.ops.promotion import Operand


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def signed_product(pivots: Array, order: Array) -> Array:
    """Of the pivots, negated for an odd order of rows. Powers of two keep each partial product in range."""
    logs = rough_log2(abs(pivots))
    fractions = logs - ops.floor(logs)
    logs = logs + fractions * (1 - fractions) * 0.3466  # Within 0.008, which suffices for 100,000 pivots.
    levels = ops.round(ops.cumulative_sum(logs, -1, include_initial=True))
    product = ldexp(ops.prod(ldexp(pivots, -ops.diff(levels)), -1), levels[..., -1])
    return ops.where(_is_odd(order), -product, product) + ops.asarray(0, product.dtype)


def _is_odd(order: Array) -> Array:
    inversions = ops.sum(ops.triu(order[..., None] > order[..., None, :]), (-2, -1))
    return ops.equal(inversions & 1, 1)


def det(x: Operand, /) -> Array:
    a = in_double(as_square(x))
    factors, order = packed_lu(a)
    value = with_rule("det", signed_product(main_diagonal(factors), order)[..., None, None], a)
    return rounded(value[..., 0, 0], inexact_type(x))


def slogdet(x: Operand, /) -> SlogdetResult:
    """The sign, or phase, and the logarithm of the magnitude. A singular matrix gives 0 and -inf."""
    factors, order = packed_lu(in_double(as_square(x)))
    pivots = main_diagonal(factors)
    sign = ops.prod(ops.sign(pivots), -1)
    sign = ops.where(_is_odd(order), -sign, sign) + ops.asarray(0, sign.dtype)
    return SlogdetResult(*(rounded(y, inexact_type(x)) for y in (sign, ops.sum(ops.log(abs(pivots)), -1))))
