"""Makes public functions of those in `ops`. One serves a trace inside it, and lazy tensors outside."""

import functools
import inspect
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from oxfuse.frontend.lazy.tensor import apply


def publish(source: ModuleType, names: Iterable[str], module: str) -> dict[str, Callable[..., Any]]:
    """The functions of `source` by name, as members of `module`."""
    return {name: _public(getattr(source, name), name, module) for name in names}


def _public(function: Callable[..., Any], name: str, module: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        return apply(function, args, kwargs)

    public.__name__ = public.__qualname__ = name
    public.__module__ = module
    # The annotations speak of a trace's values only, and would mislead in `help`.
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    vars(public)["__signature__"] = inspect.Signature(bare)
    return public
