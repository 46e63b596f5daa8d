"""The handle on a value of a graph under construction."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

from oxfuse.errors import TypeRule
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import DType
from oxfuse.graph.model import Value
from oxfuse.ops.methods import ArrayMethods
from oxfuse.ops.names import function_named
from oxfuse.ops.numpy_calls import NumPyCall

if TYPE_CHECKING:
    from oxfuse.ops.recording import Recorder

active_recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def refusal(use: str, advice: str) -> Callable[..., NoReturn]:
    """A method for a use that needs the contents."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise TypeRule(f"a traced value has no contents until the graph runs, so it cannot {use}; {advice}")

    return refuse


class Array(ArrayMethods):
    """An opaque value. It has a type and a shape, and its contents exist only when the graph runs."""

    __slots__ = ("_assignable_in", "value")
    _assignable_in: Recorder | None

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
        return assignable(function_named(name)(*args, **kwargs))

    def _become(self, other: Array) -> None:
        # The caller, or a transformation, still holds an argument.
        if not hasattr(self, "_assignable_in"):
            raise TypeRule(
                "an argument of a traced function cannot be assigned to; write `x = x.copy()` first"
            )
        # A body is traced once, however often it runs.
        if self._assignable_in is not active_recorder.get():
            raise TypeRule(
                "a loop, a branch or a transformed function cannot assign to an array from outside; "
                "pass the array in, and return `x.at[key].set(values)`"
            )
        self.value = other.value

    def _lacking(self, call: NumPyCall) -> NoReturn:
        raise TypeRule(f"{call} cannot be traced; write it with the functions of `ox`")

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


def assignable(result: Any) -> Any:
    """A result for the user: an array gets a handle that nothing else holds, which may be assigned to."""
    if isinstance(result, tuple):
        return getattr(result, "_make", tuple)(map(assignable, result))
    if type(result) is not Array:
        return result
    handle = Array(result.value)
    handle._assignable_in = active_recorder.get()
    return handle
