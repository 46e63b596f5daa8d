"""An ONNX operator is one function over the vocabulary: inputs positional, attributes as keywords.

Parameters carry ONNX's names, with inputs in lower case. One that is an attribute in some
opsets and an input in others is written as an input, and always arrives as an Array. A
function that needs them also gets the keywords `opset` and `outputs` (how many are wanted),
so an attribute with one of those names takes a trailing underscore.
"""

import inspect
import reprlib
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Any, TypeVar, get_args

import numpy as np

from oxfuse import ops
from oxfuse.errors import (
    InvalidAttribute,
    MissingAttribute,
    OxfuseError,
    UnexpectedAttribute,
    UnsupportedOperator,
    WrongArity,
)
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOATS, INT64
from oxfuse.onnx.operators.questions import require_tensors
from oxfuse.ops.array import Array

Function = TypeVar("Function", bound=Callable[..., Array | Sequence[Array]])

# The functions of each operator, by the first opset that they serve.
OPERATORS: dict[str, dict[int, "Definition"]] = {}
_SUPPLIED = ("opset", "outputs")


class Definition:
    """An operator's function, and what its signature says."""

    def __init__(self, function: Callable[..., Array | Sequence[Array]], boxes: bool = False) -> None:
        self.function, self.boxes = function, boxes
        self.parameters = inspect.signature(function).parameters
        listed = self.parameters.values()
        self.inputs = [p.name for p in listed if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self.variadic = any(p.kind is p.VAR_POSITIONAL for p in listed)
        named = [p for p in listed if p.kind is not p.VAR_POSITIONAL and p.name not in _SUPPLIED]
        self.keywords = [p.name for p in named]
        """The inputs and attributes that a caller can give by name."""
        self.required = [p.name for p in named if p.default is p.empty]

    def parameter_of(self, attribute: str) -> str | None:
        if attribute.lower() in self.inputs:
            return attribute.lower()
        name = f"{attribute}_" if attribute in _SUPPLIED else attribute
        return name if name in self.keywords else None


@dataclass(frozen=True)
class Operator:
    definition: Definition
    opset: int

    def apply(
        self, inputs: Sequence[Array | None], attributes: Mapping[str, Any], outputs: int
    ) -> list[Array]:
        definition = self.definition
        if not definition.boxes:
            require_tensors(*inputs)
        given = self._bind(inputs, attributes)
        positional = [given.pop(name, definition.parameters[name].default) for name in definition.inputs]
        given |= {k: v for k, v in zip(_SUPPLIED, (self.opset, outputs)) if k in definition.parameters}
        try:
            result = definition.function(*positional, *inputs[len(positional) :], **given)
        except OxfuseError:
            raise
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            # Attributes come from a file, and may have any type or length.
            raise InvalidAttribute(f"cannot take these inputs and attributes: {error}") from error
        results = [result] if isinstance(result, Array) else list(result)
        if outputs > len(results):
            expected = f"at most {len(results)}"
            raise WrongArity(f"gives {expected} outputs, not {outputs}", expected=expected, found=outputs)
        return results[:outputs]

    def _bind(self, inputs: Sequence[Array | None], attributes: Mapping[str, Any]) -> dict[str, Any]:
        definition = self.definition
        given: dict[str, Any] = {name: x for name, x in zip(definition.inputs, inputs) if x is not None}
        for key, value in attributes.items():
            name = definition.parameter_of(key)
            if name is None or name in given:
                problem = "is given twice" if name in given else "is not one of its attributes"
                raise UnexpectedAttribute(f"`{key}` {problem}", attribute=key)
            if value is None:
                continue
            if name in definition.inputs:
                value = _operand(value, inputs)
            else:
                _check_kind(key, value, definition.parameters[name].annotation)
            given[name] = value

        missing = [name for name in definition.required if name not in given]
        needed = [name for name in definition.required if name in definition.inputs]
        too_many = len(inputs) > len(definition.inputs) and not definition.variadic
        if too_many or (missing and missing[0] in needed and missing[0] not in _ALSO_ATTRIBUTES):
            expected = str(len(needed))
            if definition.variadic:
                expected += " or more"
            elif len(definition.inputs) > len(needed):
                expected += f" to {len(definition.inputs)}"
            raise WrongArity(
                f"takes {expected} inputs, not {len(inputs)}", expected=expected, found=len(inputs)
            )
        if missing:
            raise MissingAttribute(f"needs `{missing[0]}`", attribute=missing[0])
        return given


# Operands that people write as keywords, so that leaving one out reads as a missing attribute.
_ALSO_ATTRIBUTES = {"shape", "axes", "axis", "starts", "ends", "pads", "repeats", "k"}


# The plain annotations of attributes, each with its description and the types that may stand for it.
_KINDS: dict[object, tuple[str, tuple[type, ...]]] = {
    int: ("a whole number", (int,)),
    float: ("a number", (int, float)),
    str: ("a string", (str,)),
    Sequence[int]: ("a list of whole numbers", (int,)),
    Sequence[float]: ("a list of numbers", (int, float)),
    Sequence[str]: ("a list of strings", (str,)),
}


def _check_kind(key: str, value: Any, annotation: object) -> None:
    """A file may give any attribute any kind of value."""
    kinds = set(get_args(annotation)) - {type(None)} if isinstance(annotation, UnionType) else {annotation}
    if len(kinds) != 1 or (kind := kinds.pop()) not in _KINDS:
        return
    wanted, types = _KINDS[kind]
    plain = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    plain = plain[:1].tolist() if isinstance(plain, array) else plain  # Its items have one type.
    listed = isinstance(plain, list | tuple | range)
    items = plain if listed else [plain]
    if listed != bool(get_args(kind)) or not all(
        issubclass(each, (*types, np.generic, dims.Expr)) for each in set(map(type, items))
    ):
        raise InvalidAttribute(f"`{key}` must be {wanted}, not {reprlib.repr(value)}")


def _operand(value: Any, inputs: Sequence[Array | None]) -> Array:
    """A keyword that stands for an input. A lone Python float takes the first input's float type."""
    if isinstance(value, list | tuple):
        items = [dims.symbol(item) if isinstance(item, str) else item for item in value]
        return ops.asarray(items, None if items else INT64)
    first = inputs[0] if inputs else None
    like_first = type(value) is float and first is not None and first.dtype in FLOATS
    return ops.asarray(value, first.dtype if like_first and first is not None else None)


def operator(name: str, since: int = 1, boxes: bool = False) -> Callable[[Function], Function]:
    """Register a function for an operator, from opset `since` until a later registration.

    An operator outside the default domain is named with it: `com.microsoft.Gelu`.
    With `boxes` it takes sequences, maps and the like as they are (see `oxfuse.ops.boxes`).
    """

    def register(function: Function) -> Function:
        OPERATORS.setdefault(name, {})[since] = Definition(function, boxes)
        return function

    return register


def find_operator(name: str, opset: int) -> Operator:
    versions = OPERATORS.get(name, {})
    since = max((version for version in versions if version <= opset), default=None)
    if since is None:
        problem = f"is not in opset {opset}; it needs {min(versions)}" if versions else "is not supported"
        raise UnsupportedOperator(f"the operator `{name}` {problem}", operators=(name,))
    return Operator(versions[since], opset)
