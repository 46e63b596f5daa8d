"""Calling a function that runs the user's code: in a trace, on lazy tensors, or on NumPy arrays."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.frontend import trees
from oxfuse.frontend.jit import is_array
from oxfuse.frontend.lazy.recipes import Recording, record_anew
from oxfuse.frontend.lazy.tensor import Tensor, apply, realize, tensor
from oxfuse.ops.array import Array

Function: TypeAlias = Callable[..., Any]


def check_function(function: Any, role: str) -> None:
    if not callable(function):
        raise InvalidAttribute(f"only a function {role}, not a {type(function).__name__}")


def traced(tree: Any) -> Any:
    """With an array of the trace for each leaf but None, under a handle that nobody can assign to."""
    return trees.mapped(lambda leaf: None if leaf is None else Array(ops.asarray(leaf).value), tree)


def has_tensors(tree: Any) -> bool:
    return bool(trees.leaves(tree, Tensor))


def lazily(function: Function, /, *args: Any) -> Any:
    """Record into the trace. Without one, record now: a structure that came before is compiled already."""
    return apply(function, with_our_arrays(args), {}, record_anew)


def run(
    function: Function,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    lazy: bool,
    expand: Callable[..., Recording] = record_anew,
) -> Any:
    """As `lazily`, but outside a trace the results are NumPy's unless `lazy`."""
    results = apply(function, with_our_arrays(args), with_our_arrays(kwargs), expand)
    if lazy or ops.is_recording():
        return results
    realize(*trees.leaves(results, Tensor))
    return trees.mapped(Tensor.numpy, results, Tensor)


def callable_anywhere(transformed: Function, original: Function) -> Function:
    @functools.wraps(original, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return run(transformed, args, kwargs, has_tensors((args, kwargs)))

    return function


def with_our_arrays(tree: Any) -> Any:
    """In place of NumPy's, or NumPy would do the work on them, with its own bits."""
    ours = Array if ops.is_recording() else Array | Tensor

    def argument(x: Any) -> Any:
        if type(x) is Array:
            return Array(x.value)  # Nobody can assign to this handle.
        return tensor(x) if is_array(x) and not isinstance(x, ours) else x

    return trees.mapped(argument, tree)
