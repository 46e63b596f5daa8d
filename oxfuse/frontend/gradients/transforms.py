"""`grad`, `value_and_grad`, `vjp` and `stop_gradient`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from oxfuse import ops
from oxfuse.errors import InputCount, InvalidAttribute, ShapeRule, TypeRule
from oxfuse.frontend import trees
from oxfuse.frontend.gradients.recorded import RecordedFunction
from oxfuse.frontend.gradients.tape import Tape, alias
from oxfuse.frontend.jit import is_array
from oxfuse.frontend.lazy.recipes import record_anew
from oxfuse.frontend.lazy.tensor import Tensor, apply, realize, tensor
from oxfuse.frontend.trace import parameter_names
from oxfuse.graph import dims
from oxfuse.graph.dtypes import COMPLEX, INEXACT
from oxfuse.ops.array import Array

Function: TypeAlias = Callable[..., Any]


def grad(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The gradient of a function that returns one float, with respect to the argument at `argnums`.

    That argument holds floats, nested in tuples, lists and dicts, and the gradient has its form.
    Several `argnums` give a tuple. With `has_aux` the function returns `(value, aux)`, and the
    result is `(gradient, aux)`. A `holomorphic` function may return a complex number.
    """
    both = _with_value(function, argnums, has_aux, holomorphic)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return _callable_anywhere(gradient, function)


def value_and_grad(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """As `grad`, but the result is `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`."""
    return _callable_anywhere(_with_value(function, argnums, has_aux, holomorphic), function)


def vjp(function: Function, /, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(function(*primals), pullback)`. With `has_aux` the function returns a pair, whose aux comes third.

    `pullback(cotangent)` takes a gradient for the result, in the result's form, and returns a
    tuple of the gradient for each primal.
    """
    _check_function(function)
    if ops.is_recording():
        return _vjp(function, dict(enumerate(primals)), has_aux)

    lazy = bool(trees.leaves(primals, Tensor))
    copies = trees.mapped(lambda x: x if x is None else tensor(x), primals)
    # The pullback must see what the function saw, though captured arrays change or it draws new numbers.
    recorded = RecordedFunction(function, copies)

    def forward(*primals: Any) -> Any:
        result, _, *aux = vjp(recorded, *primals, has_aux=has_aux)
        return result, *aux

    def backward(cotangent: Any, *primals: Any) -> Any:
        return vjp(recorded, *primals, has_aux=has_aux)[1](cotangent)

    def pullback(cotangent: Any) -> Any:
        return _run(backward, (cotangent, *copies), {}, lazy or bool(trees.leaves(cotangent, Tensor)))

    result, *aux = _run(forward, copies, {}, lazy)
    return result, pullback, *aux


def stop_gradient(x: Any, /) -> Any:
    """The same values, which gradients treat as constants. Arrays may nest in tuples, lists and dicts."""
    return apply(_stopped, (x,), {})


def _stopped(tree: Any) -> Any:
    def stopped(x: Array) -> Array:
        return ops.with_custom_vjp("stop_gradient", alias(x))

    return trees.mapped(stopped, _traced(tree), Array)


def _traced(tree: Any) -> Any:
    return trees.mapped(lambda leaf: None if leaf is None else ops.asarray(leaf), tree)


def _check_function(function: Any) -> None:
    if not callable(function):
        raise InvalidAttribute(f"only a function has a gradient, not a {type(function).__name__}")


def _callable_anywhere(transformed: Function, original: Function) -> Function:
    @functools.wraps(original, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return _run(transformed, args, kwargs, bool(trees.leaves((args, kwargs), Tensor)))

    return function


def _run(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], lazy: bool) -> Any:
    """Record into the trace. Without one, record now: a structure that came before is compiled already."""

    # Or NumPy, with its own bits, would do the work on the arguments that are not differentiated.
    def operand(leaf: Any) -> Any:
        return tensor(leaf) if is_array(leaf) and not isinstance(leaf, Array | Tensor) else leaf

    args, kwargs = trees.mapped(operand, (args, kwargs))
    results = apply(function, args, kwargs, record_anew)
    if lazy or ops.is_recording():
        return results
    realize(*trees.leaves(results, Tensor))
    return trees.mapped(Tensor.numpy, results, Tensor)


def _with_value(
    function: Function, argnums: int | Sequence[int], has_aux: bool, holomorphic: bool
) -> Function:
    _check_function(function)
    several = isinstance(argnums, Sequence)
    numbers = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not numbers or any(type(n) is not int or n < 0 or numbers.count(n) > 1 for n in numbers):
        raise InvalidAttribute(f"argnums is a position from 0, or several distinct ones, not {argnums!r}")
    names = parameter_names(function, max(numbers) + 1)

    def both(*args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        keys = [n if n < len(args) else names[n] for n in numbers]
        if not given.keys() >= set(keys):
            counts = {"expected": len(names), "found": len(args)}
            raise InputCount(
                f"argnums is {argnums}, but there are {len(args)} positional arguments", **counts
            )

        def of_chosen(*chosen: Any) -> Any:
            now = given | dict(zip(keys, chosen))
            return function(*(now[i] for i in range(len(args))), **{key: now[key] for key in kwargs})

        primals = {names[n]: given[key] for n, key in zip(numbers, keys)}
        value, pullback, *aux = _vjp(of_chosen, primals, has_aux)
        _check_scalar(value, holomorphic)
        gradients = pullback(1.0)
        return (value, *aux) if has_aux else value, gradients if several else gradients[0]

    return both


def _check_scalar(value: Any, holomorphic: bool) -> None:
    if not isinstance(value, Array):
        raise TypeRule(
            f"a gradient is that of one number, but the function returned a {type(value).__name__}; "
            "to return more, pass `has_aux=True`"
        )
    if value.shape:
        raise ShapeRule(
            f"a gradient is that of one number, but the result has the shape {dims.show(value.shape)}; "
            "take its sum, or use `ox.vjp`"
        )
    if value.dtype not in INEXACT:
        raise TypeRule(f"a gradient is that of a float, but the function returned {value.dtype}")
    if (value.dtype in COMPLEX) != bool(holomorphic):
        raise TypeRule(
            f"the function returned {value.dtype}, but a complex result and `holomorphic=True` go together"
        )


def _vjp(function: Function, named_primals: dict[Any, Any], has_aux: bool) -> tuple[Any, ...]:
    """`vjp` inside a trace."""
    named_primals = _traced(named_primals)
    for name, x in trees.named_leaves(named_primals, ""):
        if x is not None and x.dtype not in INEXACT:
            raise TypeRule(f"only floats have gradients, but the argument `{name}` is {x.dtype}")
    primals = tuple(named_primals.values())

    def like_primals(arrays: Sequence[Array]) -> Any:
        remaining = iter(arrays)
        return trees.mapped(lambda _: next(remaining), primals, Array)

    tape = Tape(trees.leaves(primals, Array))
    returned = function(*like_primals(tape.variables))
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise TypeRule("with `has_aux` the function must return a pair: its value, and anything else")
    result, *aux = returned if has_aux else [returned]
    result = _traced(result)
    tape.stop()
    results = trees.leaves(result, Array)
    tape.check_reaches(results)

    def pullback(cotangent: Any) -> Any:
        given = _cotangents(result, cotangent, "cotangent")
        return like_primals(tape.pull_back([y for y, _ in given], [g for _, g in given]))

    return result, pullback, *aux


def _cotangents(result: Any, cotangent: Any, name: str) -> list[tuple[Array, Array]]:
    """Each float of the result with its cotangent. None stands for zeros."""
    if result is None or cotangent is None:
        return []
    if (parts := trees.children(result)) is not None:
        given = trees.children(cotangent)
        if given is None or given.keys() != parts.keys():
            raise TypeRule(f"`{name}` must be a {type(result).__name__} with the entries {list(parts)}")
        return [pair for key in parts for pair in _cotangents(parts[key], given[key], f"{name}.{key}")]
    if result.dtype not in INEXACT:
        return []
    g = ops.asarray(cotangent, result.dtype)
    ops.require_shape(g.shape, result.shape, f"the shape of `{name}`")
    return [(result, ops.reshape(g, result.shape))]
