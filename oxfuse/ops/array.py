"""The handle on a value of a graph under construction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from oxfuse.errors import TypeRule
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import DType
from oxfuse.graph.model import Value
from oxfuse.ops.methods import ArrayMethods
from oxfuse.ops.names import from_numpy


def refusal(use: str, advice: str) -> Callable[..., NoReturn]:
    """A method for a use that needs the contents."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise TypeRule(f"a traced value has no contents until the graph runs, so it cannot {use}; {advice}")

    return refuse


class Array(ArrayMethods):
    """An opaque value. It has a type and a shape, and its contents exist only when the graph runs."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def shape(self) -> Shape:
        return self.value.shape

    def __repr__(self) -> str:
        return "Array(<opaque>)"

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        from oxfuse import ops  # The vocabulary is written with this class.

        return getattr(ops, name)(*args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Makes `np.sum(x)` mean `ox.sum(x)`."""
        name = function.__name__
        if name in ("shape", "ndim", "size", "transpose", "ravel", "var", "std") and args and args[0] is self:
            member = getattr(self, name)
            return member(*args[1:], **kwargs) if callable(member) else member
        if (ours := from_numpy(name)) is None:
            raise TypeRule(
                f"`{function.__module__}.{name}` cannot be traced; write it with the functions of `ox`"
            )
        return self._call(ours, *args, **kwargs)

    __bool__ = refusal("decide a branch", "write `ox.where(condition, a, b)`, and `&`, `|`, `~` for logic")
    __array__ = __dlpack__ = numpy = tolist = refusal(
        "become a NumPy array",
        "use the functions of `ox` (`ox.take(table, x, axis=0)` for `table[x]`), or return it",
    )
    __float__ = __complex__ = item = refusal(
        "become a Python number", "use the functions of `ox` (`ox.exp` for `math.exp`), or return it"
    )
    __int__ = __index__ = refusal(
        "be a size, an axis or a count",
        "use `x.astype` to convert it, `ox.take` to index by it, or name the argument in jit's `static=`",
    )
