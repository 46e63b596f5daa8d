"""Element types, constants and elementwise primitives as CUDA C++. A narrow type is its bits."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import ml_dtypes
import numpy as np

from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INTEGERS, NUMBERS, WIDE_FLOATS, Data, DType
from oxfuse.numerics import casts

_UINT8 = np.dtype(np.uint8)
_INFIX = {
    "equal": "==",
    "less": "<",
    "less_equal": "<=",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
}
# The others have their own names in arithmetic.cuh or in CUDA.
_RENAMED = {"abs": "absolute", "round": "rint", "remainder": "truncated_remainder"}

# Declares a constant array, given its element type and its numbers, and returns its name.
Tabulate = Callable[[str, Iterable[int]], str]


@cache
def c_type(dtype: DType) -> str:
    if dtype in INTEGERS:
        return f"{dtype.name}_t"
    return {BOOL: "bool", FLOAT32: "float", FLOAT64: "double"}.get(dtype, f"uint{8 * dtype.itemsize}_t")


def stored_type(dtype: DType) -> str:
    """In memory any byte but zero is true, which C++ does not allow of a bool."""
    return "uint8_t" if dtype == BOOL else c_type(dtype)


def bits(numbers: Data) -> Data:
    return numbers.view(f"u{numbers.itemsize}")


def constant(number: np.generic) -> str:
    if number.dtype == BOOL:
        return "true" if number else "false"
    return f"from_bits<{c_type(number.dtype)}>({int(bits(np.asarray(number))):#x}u)"


def elementwise(op: str, operands: Sequence[str], dtype: DType, result: DType, tabulate: Tabulate) -> str:
    """Any but the functions of rule 6. `dtype` is that of the last operand."""
    if op == "cast":
        return _cast(operands[0], dtype, result, tabulate)
    if op == "bitcast":
        return _bitcast(operands[0], dtype, result, tabulate)
    if op == "where":
        return "{} ? {} : {}".format(*operands)
    if op not in _INFIX:
        return f"{_RENAMED.get(op, op)}({', '.join(operands)})"
    if dtype not in NUMBERS and dtype != BOOL:
        operands = [_cast(x, dtype, FLOAT32, tabulate) for x in operands]
    return f" {_INFIX[op]} ".join(operands)


def _cast(x: str, source: DType, target: DType, tabulate: Tabulate) -> str:
    """Types of one byte go through tables, so that the corners of their formats are defined in one place."""
    if source == target:
        return x
    if source == BOOL:
        return _cast(f"uint8_t({x})", _UINT8, target, tabulate)
    if source not in NUMBERS:
        if source.itemsize == 1:
            return _look_up(x, source, target, casts.cast, tabulate)
        return _cast(f"from_{source.name}({x})", FLOAT32, target, tabulate)
    if target == BOOL:
        return f"({x} != 0)"
    if target in NUMBERS:
        saturates = source in WIDE_FLOATS and target in INTEGERS
        return f"saturate<{c_type(target)}>({x})" if saturates else f"{c_type(target)}({x})"
    if source in INTEGERS and target not in FLOATS:  # Integers wrap, so only their low byte counts.
        return _look_up(x, _UINT8, target, casts.cast, tabulate)
    if target.itemsize == 2:
        return f"to_{target.name}(to_odd({x}))"
    return f"to_byte(to_odd({x}), {tabulate('uint32_t', _intervals(target))})"


def _bitcast(x: str, source: DType, target: DType, tabulate: Tabulate) -> str:
    if source.itemsize == 1 and not {source, target} <= INTEGERS:
        return _look_up(x, source, target, casts.bitcast, tabulate)
    if source in FLOATS:
        x = f"canonical_bits<{ml_dtypes.finfo(source).nmant}>({x})"  # type: ignore[no-untyped-call]
    return f"reinterpret<{c_type(target)}>({x})"


def _look_up(
    x: str, source: DType, target: DType, rule: Callable[[Data, DType], Data], tabulate: Tabulate
) -> str:
    results = bits(rule(np.arange(256, dtype=np.uint8).view(source), target))
    return f"from_bits<{c_type(target)}>({tabulate(c_type(results.dtype), results.tolist())}[uint8_t({x})])"


@cache
def _intervals(target: DType) -> list[int]:
    """The table of `to_byte`."""
    results = bits(casts.cast((np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32), target))
    firsts = [0, *(np.flatnonzero(np.diff(results)) + 1).tolist()]
    return [key << 8 | int(results[key]) for key in firsts]
