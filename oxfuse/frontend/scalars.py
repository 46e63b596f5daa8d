"""Python's numbers as inputs of a jitted function.

The graph computes on them in int64 and float64, which is Python's arithmetic for most values but not
for `2**64`, `10**-2`, `1 / 0`, or 300 beside a uint8 array. So `Arithmetic` repeats the steps in Python
before each run, and where they would differ, `jit` compiles those values in as literals.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from types import EllipsisType, NoneType
from typing import Any, cast

import numpy as np

from oxfuse import ops
from oxfuse.frontend import trees
from oxfuse.frontend.trace_builder import TraceBuilder
from oxfuse.graph.dtypes import BOOL, COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT64, INTEGERS, DType
from oxfuse.graph.model import Graph, Value
from oxfuse.ops.array import Array, refusal
from oxfuse.ops.names import function_named

_PYTHON_TYPES: dict[DType, type] = {BOOL: bool, INT64: int, FLOAT64: float, COMPLEX128: complex}
_WIDER = {FLOAT32: FLOAT64, COMPLEX64: COMPLEX128}
_INDICES = NoneType, EllipsisType, slice
_INT64_RANGE = range(-(2**63), 2**63)
_EXACT_IN_FLOAT64 = range(-(2**53), 2**53 + 1)
# A float32 result that is further than this from the float64 one has lost more than its roundings.
_FLOAT32_TOLERANCE = math.ldexp(1, -17)

_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "pow": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "abs": operator.abs,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
    # On a traced condition, `~` is how one writes `not`.
    "bitwise_invert": lambda x: not x if type(x) is bool else ~x,
}


class Arithmetic:
    """What a trace did with its Python numbers. They are numbered: the arguments, then as they arose."""

    def __init__(self) -> None:
        self._steps: list[tuple[Callable[..., Any], tuple[int, ...], type]] = []
        self._ranges: dict[tuple[int, range], None] = {}
        """An integer, and the range in which the graph treats it as Python does."""
        self._numbers: dict[Value, int] = {}
        self._count = 0

    def argument(self, value: Value) -> Array:
        """The handle on an input. All inputs come before any step."""
        return self._handle(value)

    def step(self, name: str, operands: Sequence[Any], result: Value) -> Array:
        if not all(type(x) in (bool, int, float, complex, _Number) for x in operands):
            return ops.Number(result)  # With a symbolic size, whose value is not known before the run.
        numbers = tuple([x.number if type(x) is _Number else self._literal(x) for x in operands])
        kinds = [ops.weak_dtype(x) for x in operands]
        for number, kind in zip(numbers, kinds):
            # Python compares an int with a float, and divides two ints, without rounding them first.
            if kind == INT64 and (name == "divide" or (result.dtype == BOOL and FLOAT32 in kinds)):
                self._ranges[number, _EXACT_IN_FLOAT64] = None
        if name.endswith("shift"):
            self._ranges[numbers[1], range(64)] = None
        if result.dtype == INT64:
            self._ranges[self._count, _INT64_RANGE] = None
        self._steps.append((_OPERATORS[name], numbers, _PYTHON_TYPES[result.dtype]))
        return self._handle(result)

    def finish(self, graph: Graph) -> None:
        """Note each integer that takes a narrower array's type, where it must not wrap."""
        for node in graph.nodes:
            number = self._numbers.get(node.inputs[0]) if node.op == "cast" else None
            if number is not None and node.inputs[0].dtype == INT64 and node.output.dtype in INTEGERS:
                limits = np.iinfo(node.output.dtype)
                self._ranges[number, range(limits.min, limits.max + 1)] = None
        self._numbers.clear()

    def agrees_with_python(self, arguments: Sequence[complex]) -> bool:
        if not (self._steps or self._ranges):
            return True
        numbers: list[Any] = list(arguments)
        for function, operands, kind in self._steps:
            try:
                numbers.append(function(*[numbers[i] for i in operands]))
            except (ArithmeticError, ValueError):
                return False
            if type(numbers[-1]) is not kind:
                return False
        return not self._ranges or all(numbers[i] in allowed for i, allowed in self._ranges)

    def _literal(self, x: complex) -> int:
        self._steps.append((lambda: x, (), type(x)))
        self._count += 1
        return self._count - 1

    def _handle(self, value: Value) -> Array:
        handle = _Number(value)
        handle.arithmetic, handle.number = self, self._count
        self._numbers.setdefault(value, self._count)
        self._count += 1
        return handle


class _OnHost(Array):
    """What the plain function would hold as a Python or NumPy value, and so compute on in float64."""

    __slots__ = ()

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return _in_both_widths(function_named(name), args, kwargs)


class _Number(_OnHost, ops.Number):
    __slots__ = ("arithmetic", "number")
    arithmetic: Arithmetic
    number: int

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name not in _OPERATORS or any(ops.weak_dtype(x) is None for x in args):
            return super()._call(name, *args, **kwargs)
        return self.arithmetic.step(name, args, ops.Number._call(self, name, *args).value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes the user's `isinstance(n, int)` take the branch that it takes in the plain function."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in ("abc", "functools"):
            frame = frame.f_back
        ours = str(frame.f_globals.get("__name__")).partition(".")[0] == "oxfuse"
        return _Number if ours else _PYTHON_TYPES[self.dtype]

    __hash__ = __round__ = refusal("be read by Python", "name the argument in jit's `static=`")


def _in_both_widths(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a function of `ops`. Where NumPy would work in float64, record that beside the float32 result.

    `TraceBuilder` takes the float64 one in place of a cast to float64.
    """
    narrow = function(*args, **kwargs)
    operands = [x for x in trees.leaves((args, kwargs)) if not isinstance(x, _INDICES)]
    if not isinstance(narrow, Array) or not all(map(_has_no_float_width, operands)):
        return narrow

    # Integers stay as they are, since one may be an axis or a count, unless there is no float to widen.
    floats = [x for x in operands if ops.result_type(x) in _WIDER]
    if narrow.dtype not in _WIDER and not floats:
        return _OnHost(narrow.value)
    chosen = {id(x) for x in floats or operands if floats or isinstance(x, Array)}

    def widened(x: Any) -> Any:
        return ops.astype(x, _WIDER.get(ops.result_type(x), FLOAT64)) if id(x) in chosen else x

    args, kwargs = trees.mapped(widened, (args, kwargs))
    wide = function(*args, **kwargs)
    if narrow.dtype not in _WIDER:
        return _OnHost(wide.value)
    if wide.shape != narrow.shape:
        return narrow  # The sizes depend on data, and the two need not agree.
    # The float32 arithmetic stands, unless it overflowed, underflowed or cancelled on the way.
    narrow = Array(narrow.value)
    close = abs(ops.astype(narrow, wide.dtype) - wide) < abs(wide) * _FLOAT32_TOLERANCE
    result = ops.where(close, narrow, ops.astype(wide, narrow.dtype)).value
    cast("TraceBuilder", ops.recorder().builder).unrounded[result] = wide.value
    return _OnHost(result)


def _has_no_float_width(x: Any) -> bool:
    """Whether `x` is a value on the host that leaves the width of a float result open."""
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind in "biu"
    return isinstance(x, _OnHost) or ops.weak_dtype(x) is not None
