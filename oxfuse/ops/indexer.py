"""What `x.at` and `x.at[key]` are, with JAX's methods. `ops/updates.py` does their work."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Like = TypeVar("Like")


class At(Generic[Like]):
    """Index it, as in `x.at[1:, ::2].set(0)`."""

    def __init__(self, array: Like, call: Callable[..., Like]) -> None:
        """`call` applies a function of `ops`, by name."""
        self._array, self._call = array, call

    def __getitem__(self, key: Any) -> "Selection[Like]":
        return Selection(self._array, self._call, key)

    __iter__ = None


def _update(combine: str, doc: str) -> Any:
    def method(
        self: "Selection[Like]",
        values: Any,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | None = None,
    ) -> Like:
        return self._call("update_at", self._array, self._key, values, combine, mode)

    method.__doc__ = doc
    return method


class Selection(Generic[Like]):
    """The elements `x[key]`. Each update returns a new array, in which the values have the type of `x`.

    An index out of range is an error, unless `mode` is "clip", or "drop" or "fill", which leave it out.
    `indices_are_sorted` and `unique_indices` have no effect.
    """

    def __init__(self, array: Like, call: Callable[..., Like], key: Any) -> None:
        self._array, self._call, self._key = array, call, key

    set = _update("copy", "`x[key] = values`. Of several values for one place, the last stays.")
    add = _update("add", "`x[key] += values`, in which all the values for one place count.")
    multiply = mul = _update("multiply", "`x[key] *= values`, in which all the values for one place count.")
    min = _update("minimum", "`x[key] = minimum(x[key], values)`.")
    max = _update("maximum", "`x[key] = maximum(x[key], values)`.")

    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | None = None,
        fill_value: Any = None,
    ) -> Like:
        """`x[key]`. What is left out gives `fill_value`: by default NaN, True, or an integer's extreme."""
        return self._call("get_at", self._array, self._key, mode, fill_value)

    def subtract(self, values: Any, **options: Any) -> Like:
        """`x[key] -= values`, in which all the values for one place count."""
        negated = self._call(
            "negative", self._call("asarray", values, self._call("result_type", self._array))
        )
        updated: Like = self.add(negated, **options)
        return updated

    def divide(self, values: Any, **options: Any) -> Like:
        """`x[key] /= values`, by the product of all the values for one place."""
        return self._call("divide", self._array, self._factors(values, options))

    def power(self, values: Any, **options: Any) -> Like:
        """`x[key] **= values`, by the product of all the values for one place."""
        return self._call("pow", self._array, self._factors(values, options))

    def apply(self, func: Callable[[Like], Any], **options: Any) -> Like:
        """`x[key] = func(x[key])`."""
        updated: Like = self.set(func(self.get(**options)), **options)
        return updated

    def _factors(self, values: Any, options: dict[str, Any]) -> Like:
        factors: Like = Selection(self._call("ones_like", self._array), self._call, self._key).mul(
            values, **options
        )
        return factors
