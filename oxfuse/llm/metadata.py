"""Checked access to the settings in a model's JSON files or in GGUF's header."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from oxfuse.errors import InvalidModel, UnsupportedModel

Kind = TypeVar("Kind")

_FLOAT32_RANGE = 1e-37, 1e38


class Metadata:
    """A key that is absent or null has its default. Without a default, it is required."""

    def __init__(self, values: Mapping[str, Any], file: str, prefix: str = "") -> None:
        self.values, self.file, self._prefix = values, file, prefix

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def size(self, key: str, default: int | None = None, minimum: int = 1) -> int:
        def fits(value: Any) -> bool:
            return type(value) is int and minimum <= value < 2**31

        return int(self._get(key, default, fits, f"a whole number from {minimum}"))

    def number(self, key: str, default: float | None = None) -> float:
        def fits(value: Any) -> bool:
            return type(value) in (int, float) and _FLOAT32_RANGE[0] < value < _FLOAT32_RANGE[1]

        return float(self._get(key, default, fits, "a positive number"))

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self._get(key, default, lambda value: value in (True, False), "true or false"))

    def text(self, key: str, default: str | None = None) -> str:
        return str(self._get(key, default, lambda value: type(value) is str, "a string"))

    def items(self, key: str, kind: type[Kind], length: int | None = None) -> list[Kind]:
        def fits(value: Any) -> bool:
            return type(value) is list and set(map(type, value)) <= {kind} and length in (None, len(value))

        count = "" if length is None else f"{length} "
        found: list[Kind] = self._get(key, None, fits, f"a list of {count}{kind.__name__} values")
        return found

    def section(self, key: str) -> Metadata:
        values = self._get(key, {}, lambda value: type(value) is dict, "an object")
        return Metadata(values, self.file, f"{self._prefix}{key}.")

    def choice(self, key: str, supported: Collection[str], default: str | None = None) -> str:
        if (value := self.text(key, default)) not in supported:
            problem = f"`{self._prefix}{key}` is `{value}` in `{self.file}`, which is not supported"
            raise UnsupportedModel(f"{problem}; oxfuse runs {', '.join(supported)}", name=value)
        return value

    def refuse_unless(self, key: str, *harmless: object) -> None:
        """For an option that the decoder lacks."""
        if key in self and self.values[key] not in harmless:
            name, value = self._prefix + key, reprlib.repr(self.values[key])
            raise UnsupportedModel(f"`{name}` is {value} in `{self.file}`, which is not supported", name=name)

    def _get(self, key: str, default: Any, fits: Callable[[Any], bool], expected: str) -> Any:
        if key not in self:
            if default is None:
                raise InvalidModel(f"`{self.file}` lacks `{self._prefix}{key}`")
            return default
        if not fits(value := self.values[key]):
            raise InvalidModel(
                f"`{self._prefix}{key}` in `{self.file}` should be {expected}, not {reprlib.repr(value)}"
            )
        return value
