"""Finds the loops that compute each primitive of a fused program."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from oxfuse._kernels.casts import Convert, ConvertHalf, HalfBits, LookUp
from oxfuse._kernels.elementwise import FloatRemainder, IntegerLoop, Logic, Where
from oxfuse._kernels.loops import Copy, FunctionLoop, Loop, vector_loop
from oxfuse._kernels.reductions import FOLD_OPS, Fold
from oxfuse.graph.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INTEGERS,
    NARROW_INTEGERS,
    NUMBERS,
    UINT8,
    WIDE_FLOATS,
    Data,
    DType,
)
from oxfuse.numerics import casts
from oxfuse.numerics.functions import FUNCTIONS

# The names of simd/loops/elementwise.h call a type by one of these words, by its kind.
_WORDS = {"f": ["real"], "i": ["signed", "integer"], "u": ["unsigned", "integer"], "b": ["bool"]}


class Stage(NamedTuple):
    """One loop of a chain. The next one takes its result."""

    loop: Loop
    dtype: DType


@cache
def copy_loop(dtype: DType, isa: str) -> Copy:
    return Copy(dtype, isa)


def computed_in(op: str, dtype: DType) -> DType:
    """The type that an operand is cast to first."""
    if op in ("cast", "bitcast", "where") or op in FOLD_OPS or dtype in NUMBERS or dtype == BOOL:
        return dtype
    return FLOAT32  # It holds every value of a narrow type.


@cache
def loops_for(op: str, operands: tuple[DType, ...], result: DType, isa: str) -> tuple[Stage, ...]:
    """The operands have the types that `computed_in` gives. Only a cast takes more than one loop."""
    if op == "cast":
        return _cast(operands[0], result, isa)
    return (
        Stage(
            _bitcast(operands[0], result, isa) if op == "bitcast" else _loop(op, operands, result, isa),
            result,
        ),
    )


def _loop(op: str, operands: tuple[DType, ...], result: DType, isa: str) -> Loop:
    dtype = operands[-1]
    if (op, operands) == ("add", (FLOAT64, FLOAT32)):  # A sum down columns has these.
        op = "add_widened"
    plain = dtype in WIDE_FLOATS or op == "where"
    for name in [op] if plain else [f"{word}_{op}" for word in _WORDS.get(dtype.kind, [])]:
        if in_vectors := vector_loop(operands, result, isa, name, dtype.itemsize):
            return in_vectors
    if op in FOLD_OPS:
        return Fold(dtype, result, op)
    if op in FUNCTIONS:
        return FunctionLoop(operands, result, isa, op)
    if op == "where":
        return Where(operands, result)
    if op == "remainder" and dtype in WIDE_FLOATS:
        return FloatRemainder(operands, result)
    return (Logic if dtype == BOOL else IntegerLoop)(operands, result, op)


def _vector_cast(source: DType, target: DType, isa: str) -> Loop | None:
    names = [(f"{source.name}_to_{target.name}", 4)]
    if len(widths := {each.itemsize for each in (source, target) if each != BOOL}) == 1:
        pairs = product(*(_WORDS.get(each.kind, []) for each in (source, target)))
        names += [(f"{first}_to_{second}", min(widths)) for first, second in pairs]
    return next(filter(None, (vector_loop([source], target, isa, *name) for name in names)), None)


def _cast(source: DType, target: DType, isa: str) -> tuple[Stage, ...]:
    def only(loop: Loop) -> tuple[Stage, ...]:
        return (Stage(loop, target),)

    def through(loop: Loop, between: DType) -> tuple[Stage, ...]:
        return (Stage(loop, between), *(() if between == target else _cast(between, target, isa)))

    if source == target or ({source.kind, target.kind} == {"i", "u"} and source.itemsize == target.itemsize):
        return only(copy_loop(source, isa))
    if in_vectors := _vector_cast(source, target, isa):
        return only(in_vectors)
    if source == BOOL:
        return through(Convert(UINT8, BOOL), UINT8)
    if source in NUMBERS and (target in NUMBERS or target == BOOL):
        return only(Convert(source, target))
    if source.itemsize == 1:
        return only(LookUp(source, casts.cast(_every_byte(source), target)))
    if source not in NUMBERS:
        return through(ConvertHalf(source, FLOAT32), FLOAT32)
    if source in INTEGERS and target in NARROW_INTEGERS:  # Integers wrap, so only their low byte counts.
        return through(Convert(source, UINT8), UINT8)
    if source != FLOAT32:
        return through(Convert(source, FLOAT32, to_odd=True), FLOAT32)
    if target.itemsize == 2:
        return only(ConvertHalf(source, target))
    upper_halves = (np.arange(1 << 16, dtype=np.uint32) << 16).view(FLOAT32)
    return only(LookUp(source, casts.cast(upper_halves, target)))


def _bitcast(source: DType, target: DType, isa: str) -> Loop:
    if source.itemsize == 1:
        return LookUp(source, casts.bitcast(_every_byte(source), target))
    if source in FLOATS:
        return vector_loop([source], target, isa, "bitcast", source.itemsize) or HalfBits(source, target)
    return copy_loop(source, isa)


def _every_byte(dtype: DType) -> Data:
    return np.arange(256, dtype=np.uint8).view(dtype)
