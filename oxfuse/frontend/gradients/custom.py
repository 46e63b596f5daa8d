"""`custom_vjp`: a function with a gradient rule of the user's."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from oxfuse import ops
from oxfuse.errors import ForeignValue, InvalidAttribute, TypeRule
from oxfuse.frontend import trees
from oxfuse.frontend.calls import Function, check_function, traced, with_our_arrays
from oxfuse.frontend.gradients.entries import Entry, Gradients, is_inexact, joint_rule, or_zeros
from oxfuse.frontend.gradients.tape import alias
from oxfuse.frontend.gradients.transforms import beside
from oxfuse.graph.model import Node, Value
from oxfuse.ops.array import Array
from oxfuse.ops.recording import note_custom_vjp


class custom_vjp:
    """A function whose gradient is the rule given to `defvjp`.

    Arguments at `nondiff_argnums` have no gradient, and may be anything.
    """

    def __init__(self, fun: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        check_function(fun, "has a custom VJP")
        if not isinstance(nondiff_argnums, Sequence) or any(
            type(n) is not int or n < 0 for n in nondiff_argnums
        ):
            raise InvalidAttribute(f"nondiff_argnums is a tuple of positions from 0, not {nondiff_argnums!r}")
        functools.update_wrapper(self, fun, updated=())
        self.fun, self.nondiff_argnums = fun, tuple(nondiff_argnums)
        self._rule: tuple[Function, Function] | None = None

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` returns the result and any residuals.

        `bwd(*nondiff_args, residuals, cotangent)` returns a tuple with the gradient for each other argument,
        in which None is zero.
        """
        check_function(fwd, "can be `fwd`")
        check_function(bwd, "can be `bwd`")
        self._rule = fwd, bwd

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._rule is None:
            raise InvalidAttribute(
                "a function with a custom VJP needs `defvjp(fwd, bwd)` before it is called"
            )
        if not ops.is_recording():
            return self.fun(*args, **kwargs)
        args = with_our_arrays(self._positional(args, kwargs))
        nodes, operands = ops.recorder().builder.nodes, trees.leaves(args, Array)
        start, returned = len(nodes), traced(self.fun(*args))
        results = [alias(y) for y in trees.leaves(returned, Array)]
        given = {x.value for x in operands}
        operands += [Array(x) for x in _read_from_outside(nodes[start:]) if x not in given]
        call = functools.partial(_gradients, *self._rule, self.nondiff_argnums, args, returned)
        note_custom_vjp("custom_vjp", results, operands, {"rule": call})
        return trees.refilled(returned, results, Array)

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = inspect.signature(self.fun).bind(*args, **kwargs)
        except ValueError:  # It has no signature.
            return args
        bound.apply_defaults()
        if not kwargs.keys().isdisjoint(bound.kwargs):
            raise InvalidAttribute(
                f"a custom VJP takes only arguments with a position, not {list(bound.kwargs)}"
            )
        return bound.args


def _read_from_outside(nodes: Sequence[Node]) -> dict[Value, None]:
    """The floats through which a gradient would leave these nodes."""
    vjps, own = ops.recorder().custom_vjps, {y for node in nodes for y in node.outputs}
    read = (x for n in nodes for x in (vjps[n.outputs[0]].operands if n.outputs[0] in vjps else n.inputs))
    return dict.fromkeys(x for x in read if x not in own and x.weight is None and is_inexact(x))


@joint_rule("custom_vjp")
def _custom(entry: Entry, gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
    found: Gradients = entry.settings["rule"](entry, gradients)
    if any(wanted[len(found) :]):
        raise entry.no_gradient(" for a value that its function captures: pass that as an argument")
    return [*found, *[None] * (len(wanted) - len(found))]


def _gradients(
    fwd: Function,
    bwd: Function,
    fixed: tuple[int, ...],
    args: tuple[Any, ...],
    returned: Any,
    entry: Entry,
    gradients: Gradients,
) -> Gradients:
    """For each array among the arguments. The entry has the values that now stand for them."""
    handles = [
        ops.Number(x) if isinstance(old, ops.Number) else Array(x)
        for old, x in zip(trees.leaves(args, Array), entry.operands)
    ]
    args = trees.refilled(args, handles, Array)
    cotangent = trees.refilled(returned, map(or_zeros, gradients, entry.results), Array)
    try:
        pair = fwd(*args)
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise TypeRule("the `fwd` of a custom VJP must return a pair: the result, and the residuals")
        given = bwd(*(x for i, x in enumerate(args) if i in fixed), pair[1], cotangent)
        free = tuple(x for i, x in enumerate(args) if i not in fixed)
        if not (isinstance(given, tuple | list) and len(given) == len(free)):
            raise TypeRule(
                f"the `bwd` of a custom VJP must return a tuple of {len(free)}: one for each argument"
            )
        found = {id(x): g for x, g in beside(free, given, "gradient")}
    except ForeignValue as error:
        error.message = (
            "the rule of a custom VJP reads a value of a function that has ended; pass it as an argument"
        )
        raise
    return [found.get(id(x)) for x in handles]
