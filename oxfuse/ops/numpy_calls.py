"""Turns a call of one of NumPy's functions into the call of ours that means the same."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.ops.axes import Axes, normal_axes
from oxfuse.ops.names import from_numpy, function_named

_RENAMED = {"a_min": "min", "a_max": "max"}
# These choose an algorithm or a place in memory, and never a value.
_HINTS = {"kind", "subok", "copy", "device"}
# These make arrays of their operands first, so a Python number beside float32 gives float64.
_TYPING_NUMBERS = {
    "append",
    "atleast_1d",
    "atleast_2d",
    "block",
    "column_stack",
    "dstack",
    "hstack",
    "isin",
    "vstack",
}
_ALONG_AN_AXIS = {
    "add.accumulate": "cumulative_sum",
    "add.reduce": "sum",
    "logical_and.reduce": "all",
    "logical_or.reduce": "any",
    "maximum.reduce": "max",
    "minimum.reduce": "min",
    "multiply.accumulate": "cumulative_prod",
    "multiply.reduce": "prod",
}


class NumPyCall(NamedTuple):
    name: str
    """Without the leading `numpy.`, such as `linalg.norm` or `add.reduce`."""
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    unsupported: tuple[str, ...] = ()
    """The arguments that keep a function of ours from serving."""

    def __str__(self) -> str:
        return f"`numpy.{self.name}`" + (f" with {', '.join(self.unsupported)}" if self.unsupported else "")


def _size(a: Any, axis: Axes = None) -> Dim:
    return dims.product(a.shape[i] for i in normal_axes(axis, a.ndim))


# What our arrays have as members, with the names of NumPy's parameters.
_MEMBERS: dict[str, Callable[..., Any]] = {
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": _size,
}


def translate(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    call: Callable[..., Any],
    lacking: Callable[[NumPyCall], Any],
) -> Any:
    """`call(our name, *our arguments)`, or else `lacking(the call)`."""
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    ours = from_numpy(name)
    if name == "where" and len(args) == 1:
        ours = "nonzero"
    if ours is None and name not in _MEMBERS:
        return lacking(NumPyCall(name, function, args, kwargs))

    target = _MEMBERS[name] if ours is None else function_named(ours)
    positional, keywords = _arguments(function, target, args, kwargs)
    if unsupported := tuple(keywords.keys() - _parameters(target).keys()):
        return lacking(NumPyCall(name, function, args, kwargs, tuple(sorted(unsupported))))
    if name in ("sort", "argsort", "take_along_axis") and keywords.get("axis", 0) is None:
        positional[0], keywords["axis"] = call("reshape", positional[0], -1), 0
    if name in _TYPING_NUMBERS:
        positional = _typed(positional)
    return target(*positional, **keywords) if ours is None else call(ours, *positional, **keywords)


def translate_ufunc(
    ufunc: np.ufunc,
    method: str,
    operands: tuple[Any, ...],
    options: Mapping[str, Any],
    call: Callable[..., Any],
    lacking: Callable[[NumPyCall], Any],
) -> Any:
    """As `translate`, for a ufunc or one of its methods."""
    ours = from_numpy(ufunc.__name__)
    name = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
    given = {key: value for key, value in options.items() if value is not None or key == "axis"}
    if ours is not None and method == "__call__" and not given:
        return call(ours, *operands)
    if ours is not None and method == "outer" and not given:
        a, b = (call("asarray", x) for x in operands)
        return call(ours, a[..., *[None] * b.ndim], b)
    if name in _ALONG_AN_AXIS and given.keys() <= {"axis", "keepdims"} and np.ndim(operands[0]):
        return call(_ALONG_AN_AXIS[name], *operands, **{"axis": 0, **given})
    return lacking(NumPyCall(name, getattr(ufunc, method), operands, options, tuple(given)))


def _typed(x: Any) -> Any:
    """With NumPy's scalars in place of Python's."""
    if type(x) in (list, tuple):
        return type(x)(map(_typed, x)) if x else np.empty(0)
    return np.asarray(x)[()] if type(x) in (int, float, complex) else x


@functools.cache
def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return {}  # Before NumPy 2.4, those written in C have no signature.


def _arguments(
    theirs: Callable[..., Any], ours: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The required arguments by position, since their names differ, and by name each other that matters."""
    declared, accepted = _parameters(theirs), _parameters(ours)
    names = list(declared or accepted)
    if any(each.kind is each.VAR_POSITIONAL for each in accepted.values()):
        positional, named = list(args), dict(kwargs)
    else:
        named = dict(zip([*names, "out"], args)) | dict(kwargs)
        required = sum(each.default is each.empty for each in accepted.values())
        positional = [named.pop(name) for name in names[:required] if name in named]

    def matters(name: str, value: Any) -> bool:
        default = declared[name].default if name in declared else None
        if value is default or (type(value) in (int, str) and value == default):
            return False
        if name == "copy" and theirs is np.nan_to_num:
            return True  # It asks for a change in place.
        return name not in _HINTS and not (name == "order" and theirs.__name__.endswith("_like"))

    return positional, {
        _RENAMED.get(name, name): value
        for name, value in named.items()
        if name == "axis" or matters(name, value)
    }
