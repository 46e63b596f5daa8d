"""`grad`, `value_and_grad`, `vjp`, `jvp` and `stop_gradient`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from oxfuse import ops
from oxfuse.errors import InputCount, InvalidAttribute, ShapeRule, TypeRule
from oxfuse.frontend import trees
from oxfuse.frontend.calls import Function, callable_anywhere, check_function, has_tensors, run, traced
from oxfuse.frontend.gradients.entries import is_inexact, or_zeros
from oxfuse.frontend.gradients.forward import push_forward
from oxfuse.frontend.gradients.recorded import RecordedFunction
from oxfuse.frontend.gradients.tape import Tape, alias
from oxfuse.frontend.lazy.tensor import apply, tensor
from oxfuse.frontend.trace import parameter_names
from oxfuse.graph import dims
from oxfuse.graph.dtypes import COMPLEX, INEXACT
from oxfuse.ops.array import Array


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

    return callable_anywhere(gradient, function)


def value_and_grad(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """As `grad`, but the result is `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`."""
    return callable_anywhere(_with_value(function, argnums, has_aux, holomorphic), function)


def vjp(function: Function, /, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(function(*primals), pullback)`. With `has_aux` the function returns a pair, whose aux comes third.

    `pullback(cotangent)` takes a gradient for the result, in the result's form, and returns a
    tuple of the gradient for each primal.
    """
    check_function(function, "has a gradient")
    if ops.is_recording():
        return _vjp(function, dict(enumerate(primals)), has_aux)

    lazy = has_tensors(primals)
    copies = trees.mapped(lambda x: x if x is None else tensor(x), primals)
    # The pullback must see what the function saw, though captured arrays change or it draws new numbers.
    recorded = RecordedFunction(function, copies)

    def forward(*primals: Any) -> Any:
        result, _, *aux = vjp(recorded, *primals, has_aux=has_aux)
        return result, *aux

    def backward(cotangent: Any, *primals: Any) -> Any:
        return vjp(recorded, *primals, has_aux=has_aux)[1](cotangent)

    def pullback(cotangent: Any) -> Any:
        return run(backward, (cotangent, *copies), {}, lazy or has_tensors(cotangent))

    result, *aux = run(forward, copies, {}, lazy)
    return result, pullback, *aux


def jvp(
    function: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`function(*primals)`, and its derivative in the direction of `tangents`, which have the primals' form.

    With `has_aux` the function returns a pair, whose aux comes third.
    """
    check_function(function, "has a derivative")
    if not all(isinstance(each, tuple | list) for each in (primals, tangents)):
        raise TypeRule("primals and tangents are tuples, with an item for each of the function's arguments")
    given = primals, tangents
    results: tuple[Any, ...] = run(partial(_jvp, function, has_aux), given, {}, has_tensors(given))
    return results


def stop_gradient(x: Any, /) -> Any:
    """The same values, which gradients treat as constants. Arrays may nest in tuples, lists and dicts."""
    return apply(_stopped, (x,), {})


def _stopped(tree: Any) -> Any:
    def stopped(x: Array) -> Array:
        return ops.with_custom_vjp("stop_gradient", alias(x))

    return trees.mapped(stopped, traced(tree), Array)


def _with_value(
    function: Function, argnums: int | Sequence[int], has_aux: bool, holomorphic: bool
) -> Function:
    check_function(function, "has a gradient")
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
    named_primals = traced(named_primals)
    for name, x in trees.named_leaves(named_primals, ""):
        if x is not None and x.dtype not in INEXACT:
            raise TypeRule(f"only floats have gradients, but the argument `{name}` is {x.dtype}")
    primals = tuple(named_primals.values())

    tape = Tape(trees.leaves(primals, Array))
    result, *aux = _call(tape, function, trees.refilled(primals, tape.variables, Array), has_aux)
    tape.check_reaches(trees.leaves(result, Array))

    def pullback(cotangent: Any) -> Any:
        given = beside(result, cotangent, "cotangent")
        return trees.refilled(primals, tape.pull_back([y for y, _ in given], [g for _, g in given]), Array)

    return result, pullback, *aux


def _jvp(function: Function, has_aux: bool, primals: Any, tangents: Any) -> tuple[Any, ...]:
    """`jvp` inside a trace."""
    # Each leaf gets a handle of its own, since one array may be given twice.
    primals = trees.mapped(lambda x: Array(x.value), traced(primals), Array)
    given = beside(primals, tangents, "tangents")
    tape = Tape([x for x, _ in given])
    variables = {id(x): variable for (x, _), variable in zip(given, tape.variables)}
    result, *aux = _call(tape, function, trees.mapped(lambda x: variables.get(id(x), x), primals), has_aux)
    results = trees.leaves(result, Array)
    tape.check_reaches(list(filter(is_inexact, results)))
    found = map(or_zeros, push_forward(tape, results, [t for _, t in given]), results)
    finished = (tape.finished(t) if is_inexact(t) else t for t in found)
    return result, trees.refilled(result, finished, Array), *aux


def _call(tape: Tape, function: Function, arguments: Sequence[Any], has_aux: bool) -> list[Any]:
    """The result, and any aux. It stops the tape."""
    returned = function(*arguments)
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise TypeRule("with `has_aux` the function must return a pair: its value, and anything else")
    result, *aux = returned if has_aux else [returned]
    result = traced(result)
    tape.stop()
    return [result, *aux]


def beside(tree: Any, given: Any, name: str) -> list[tuple[Array, Array]]:
    """Each float of the tree with the tangent or cotangent that is given for it. None stands for zeros."""
    if tree is None or given is None:
        return []
    if (parts := trees.children(tree)) is not None:
        found = trees.children(given)
        if found is None or found.keys() != parts.keys():
            raise TypeRule(f"`{name}` must be a {type(tree).__name__} with the entries {list(parts)}")
        return [pair for key in parts for pair in beside(parts[key], found[key], f"{name}.{key}")]
    if not (isinstance(tree, Array) and is_inexact(tree)):
        return []
    g = ops.asarray(given, tree.dtype)
    ops.require_shape(g.shape, tree.shape, f"the shape of `{name}`")
    return [(tree, ops.reshape(g, tree.shape))]
