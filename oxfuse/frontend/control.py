"""`scan`, `while_loop`, `fori_loop` and `cond`. Each is one node, whose bodies are traced."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule, TypeRule
from oxfuse.frontend import trees
from oxfuse.frontend.calls import Function, check_function, lazily, traced
from oxfuse.frontend.trace_builder import blaming_lines
from oxfuse.graph import dims
from oxfuse.graph.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, INTEGERS, DType
from oxfuse.ops import control
from oxfuse.ops.array import Array
from oxfuse.ops.control import Arrays

# From the iteration's number and the carry: the next carry, and what to stack.
_Step: TypeAlias = Callable[[Array, Any], tuple[Any, Any]]
_ENDLESS = 2**63 - 1


def scan(
    f: Function,
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """`carry, y = f(carry, x)` for each `x` along the first axis of `xs`: the last carry, and all the `y`s.

    All may nest in tuples, lists and dicts. Without `xs` there are `length` steps, and `x` is None.
    With `reverse` the steps go from the end, and the `y`s still line up with `xs`. `unroll` has no effect.
    """
    check_function(f, "can be `f`")
    last, ys = lazily(partial(_scan, f, length, reverse), init, xs)
    return last, ys


def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """`while cond_fun(value): value = body_fun(value)`, from `init_val`, which may nest."""
    check_function(cond_fun, "can be `cond_fun`")
    check_function(body_fun, "can be `body_fun`")
    return lazily(partial(_while_loop, cond_fun, body_fun), init_val)


def fori_loop(
    lower: Any, upper: Any, body_fun: Function, init_val: Any, *, unroll: int | bool | None = None
) -> Any:
    """`for i in range(lower, upper): value = body_fun(i, value)`. The bounds may be traced."""
    check_function(body_fun, "can be `body_fun`")
    return lazily(partial(_fori_loop, body_fun), lower, upper, init_val)


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`. Both are traced, and only one runs."""
    check_function(true_fun, "can be `true_fun`")
    check_function(false_fun, "can be `false_fun`")
    return lazily(partial(_cond, (true_fun, false_fun)), pred, operands)


class _Weak(ops.Number):
    """A Python number that a loop or a branch has taken over. It still promotes as a literal would."""

    __slots__ = ()
    __bool__, __float__ = Array.__bool__, Array.__float__


class _TraceAgain(Exception):
    """A body has shown which type a Python number must have."""


def _is_weak(x: Any) -> bool:
    return (dtype := ops.weak_dtype(x)) is not None and dtype != BOOL


def _held_as(weak: Any) -> DType:
    return {"i": INT64, "f": FLOAT64, "c": COMPLEX128}[ops.result_type(weak).kind]


def _operand(x: Any) -> Any:
    return _Weak(ops.asarray(x, _held_as(x)).value) if _is_weak(x) else traced(x)


def _adapts(x: Any, dtype: DType) -> bool:
    """Whether `x` is a Python number that would take this type beside an array."""
    return ops.weak_dtype(x) is not None and ops.result_type(x, dtype) == dtype


def _scalar(x: Any, what: str) -> Array:
    if x is None or trees.children(x) is not None:
        raise TypeRule(f"{what} must be one value, not {'None' if x is None else 'a ' + type(x).__name__}")
    found = ops.asarray(x)
    if found.shape:
        raise ShapeRule(f"{what} must be one value, not an array of the shape {dims.show(found.shape)}")
    return found


def _scan(f: Function, length: Any, reverse: bool, init: Any, xs: Any) -> tuple[Any, Any]:
    xs = traced(xs)
    lengths = [] if length is None else [ops.to_dim(length)]
    for name, x in trees.named_leaves(xs, "xs"):
        if x is not None and not x.shape:
            raise ShapeRule(f"`{name}` has no axis to scan along; a list is a container, so pass an array")
        lengths += [] if x is None else x.shape[:1]
    if not lengths:
        raise InvalidAttribute("a scan without `xs` needs a `length`")
    ops.require(0, "is at most", lengths[0], lambda: f"a scan cannot have {length} steps")
    for each in lengths:
        ops.require(each, "equals", lengths[0], lambda: f"a scan's lengths differ: {dims.show(lengths)}")

    def step(number: Array, carry: Any) -> tuple[Any, Any]:
        index = -1 - number if reverse else number
        returned = f(carry, trees.mapped(lambda x: ops.take(x, index, axis=0), xs, Array))
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise TypeRule("a scan's function must return a pair: the next carry, and `y` or None")
        return returned[0], returned[1]

    last, ys = _loop(step, ops.asarray(lengths[0], INT64), init)
    return last, trees.mapped(lambda y: ops.flip(y, 0), ys, Array) if reverse else ys


def _while_loop(cond_fun: Function, body_fun: Function, init: Any) -> Any:
    def test(carry: Any) -> Array:
        holds = _scalar(cond_fun(carry), "the result of `cond_fun`")
        if holds.dtype != BOOL:
            raise TypeRule(f"the result of `cond_fun` must be a bool, not {holds.dtype}")
        return holds

    return _loop(lambda _, carry: (body_fun(carry), None), ops.asarray(_ENDLESS), init, test)[0]


def _fori_loop(body_fun: Function, lower: Any, upper: Any, init: Any) -> Any:
    ends = [_scalar(x, "a loop's bound") for x in (lower, upper)]
    if (dtype := ops.result_type(lower, upper)) not in INTEGERS:
        raise TypeRule(f"a loop's bounds must be integers, not {dtype}")
    first, stop = (ops.astype(x, INT64) for x in ends)

    def step(number: Array, carry: Any) -> tuple[Any, None]:
        i = number if type(lower) is int and lower == 0 else number + first
        i = _Weak(i.value) if _is_weak(lower) and _is_weak(upper) else i.astype(dtype)
        return body_fun(i, carry), None

    return _loop(step, stop - first, init)[0]


class _Carry:
    """One leaf of what a loop carries. A Python number takes the type that the body makes of it."""

    def __init__(self, first: Any) -> None:
        self.weak = _is_weak(first)
        self._first = first if self.weak else ops.asarray(first)
        self._dtype = _held_as(first) if self.weak else self._first.dtype
        self._shape = () if self.weak else self._first.shape
        self._tried: set[DType] = set()

    def first(self) -> Array:
        return ops.asarray(self._first, self._dtype)

    def handle(self, x: Array) -> Array:
        return _Weak(x.value) if self.weak else x

    def adapts_to(self, made: Any) -> bool:
        """Whether what the body has made changes the type. No type is tried twice."""
        before = self.weak, self._dtype
        if self.weak and _is_weak(made):
            self._dtype = ops.result_type(self._dtype, _held_as(made))
        elif not _is_weak(made) and _is_weak(self._first):
            dtype = ops.result_type(made)
            if _adapts(self._first, dtype) and dtype not in self._tried:
                self._settle(dtype)
        return before != (self.weak, self._dtype)

    def takes_default(self) -> bool:
        """For a float that met no array. An integer stays as it is, since nothing rounds it."""
        if changes := self.weak and self._dtype != INT64:
            self._settle(ops.result_type(0.0 if self._dtype == FLOAT64 else 0j))
        return changes

    def following(self, name: str, made: Any) -> Array:
        x = ops.asarray(made, self._dtype if _adapts(made, self._dtype) else None)

        def problem() -> str:
            return (
                f"`{name}` enters the loop as {self._dtype}{dims.show(self._shape)}, but the body returns "
                f"{x.value}; a carry keeps its type and shape"
            )

        if x.dtype != self._dtype:
            raise TypeRule(problem())
        for have, want in zip((x.ndim, *x.shape), (len(self._shape), *self._shape)):
            ops.require(have, "equals", want, problem)
        return x if x.shape == self._shape else ops.reshape(x, self._shape)

    def _settle(self, dtype: DType) -> None:
        self.weak, self._dtype = False, dtype
        self._tried.add(dtype)


def _loop(
    step: _Step, count: Array, init: Any, test: Callable[[Any], Array] | None = None
) -> tuple[Any, Any]:
    form = trees.mapped(lambda leaf: None if leaf is None else _Carry(leaf), init)
    carries: list[_Carry] = trees.leaves(form, _Carry)
    ys = None

    def as_carry(arrays: Sequence[Array]) -> Any:
        return trees.refilled(form, map(_Carry.handle, carries, arrays), _Carry)

    @blaming_lines()
    def body(number: Array, current: Arrays) -> tuple[Array | bool, Arrays, Arrays]:
        nonlocal ys
        returned, y = step(number, as_carry(current))
        made = list(trees.matched(form, returned, "carry"))
        # Lists, so that every carry is asked.
        if True in [x.adapts_to(new) for _, x, new in made] or True in [x.takes_default() for x in carries]:
            raise _TraceAgain
        following, ys = [x.following(name, new) for name, x, new in made], traced(y)
        return True if test is None else test(as_carry(following)), following, trees.leaves(ys, Array)

    while True:
        first = [x.first() for x in carries]
        with suppress(_TraceAgain):
            last, stacked = control.loop(
                body, count, test(as_carry(first)) if test else ops.asarray(True), first
            )
            return trees.refilled(form, last, _Carry), trees.refilled(ys, stacked, Array)


def _cond(functions: tuple[Function, Function], pred: Any, operands: tuple[Any, ...]) -> Any:
    condition, operands = ops.astype(_scalar(pred, "`pred`"), BOOL), trees.mapped(_operand, operands)
    first: Any = None
    types: dict[str, DType] = {}  # For the first branch's Python numbers, where the second has another type.

    def call(function: Function) -> Any:
        return function(*trees.mapped(lambda x: x, operands))  # A copy, since it may change a list or a dict.

    @blaming_lines()
    def then() -> Arrays:
        nonlocal first
        first = call(functions[0])
        return [ops.asarray(x, types.get(name)) for name, x, _ in trees.matched(first, first, "result")]

    @blaming_lines()
    def otherwise() -> Arrays:
        pairs = list(trees.matched(first, call(functions[1]), "result"))
        for name, a, b in pairs:
            if name not in types and _adapts(a, dtype := ops.result_type(b)) and dtype != ops.result_type(a):
                types[name] = dtype
        if types.keys() != settled:
            raise _TraceAgain
        return [_other_result(name, types.get(name, ops.result_type(a)), a, b) for name, a, b in pairs]

    while True:
        settled = set(types)
        with suppress(_TraceAgain):
            results = iter(control.branch(condition, then, otherwise) or ())
            break
    return trees.mapped(lambda x: None if x is None else next(results), first)


def _other_result(name: str, dtype: DType, first: Any, second: Any) -> Array:
    """What the second branch returns, checked against the first. Symbolic sizes may differ."""
    x, shape = ops.asarray(second, dtype if _adapts(second, dtype) else None), getattr(first, "shape", ())
    problem = f"`{name}` is {dtype}{dims.show(shape)} in one branch and {x.value} in the other"
    if x.dtype != dtype:
        raise TypeRule(problem)
    if x.ndim != len(shape) or any(
        dims.is_static(pair) and pair[0] != pair[1] for pair in zip(shape, x.shape)
    ):
        raise ShapeRule(problem)
    return x
