"""Makes public functions of those in `ops`. One serves a trace inside it, and lazy tensors outside."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from oxfuse.frontend.lazy.tensor import Tensor, apply
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import DType
from oxfuse.ops import Array, UniqueAll, UniqueCounts, UniqueInverse

P = ParamSpec("P")
NoArray = TypeVar("NoArray", bound=bool | DType | Shape)


@overload
def public(function: Callable[P, Array], module: str = ...) -> Callable[P, Tensor]: ...
@overload
def public(
    function: Callable[P, UniqueAll | UniqueCounts | UniqueInverse], module: str = ...
) -> Callable[P, Any]: ...
@overload
def public(
    function: Callable[P, tuple[Array, ...]], module: str = ...
) -> Callable[P, tuple[Tensor, ...]]: ...
@overload
def public(function: Callable[P, NoArray], module: str = ...) -> Callable[P, NoArray]: ...
def public(function: Callable[..., Any], module: str = "oxfuse") -> Callable[..., Any]:
    """The function as a member of `module`, where `help` and `pickle` look for it."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return apply(function, args, kwargs)

    wrapper.__qualname__, wrapper.__module__ = function.__name__, module
    # The annotations speak of a trace's values only, and would mislead in `help`.
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    vars(wrapper)["__signature__"] = inspect.Signature(bare)
    return wrapper
