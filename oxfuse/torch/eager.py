"""One operator at a time: each is compiled for its arguments' types, shapes and strides, and cached."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from oxfuse import ops
from oxfuse.errors import UnsupportedOperator
from oxfuse.graph.dtypes import FLOAT64, INT64
from oxfuse.graph.model import Origin
from oxfuse.ops.array import Array
from oxfuse.torch.aten.table import Operator, Result, apply, rule_for
from oxfuse.torch.programs import Program, finished, new_input, recording
from oxfuse.torch.tensors import are_apart, dense_strides, device_of, element_type, layout_of

Options: TypeAlias = tuple[tuple[str, Any], ...]

_CACHE_SIZE = 8192
_NUMBER_TYPES = {int: INT64, float: FLOAT64}


class _Tensor(NamedTuple):
    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]
    device: torch.device


class _Operands:
    """What a call feeds, and a description of its arguments that leaves those out."""

    __slots__ = ("generator", "numbers", "tensors")

    def __init__(self) -> None:
        self.tensors: list[torch.Tensor] = []
        self.numbers: dict[type, list[Any]] = {}
        self.generator: torch.Generator | None = None

    def described(self, x: Any, varies: bool) -> tuple[Any, ...]:
        kind = type(x)
        if isinstance(x, torch.Tensor):
            if x.layout is not torch.strided or x.is_nested:
                raise UnsupportedOperator("oxfuse has no rules for sparse or nested tensors", operators=())
            self.tensors.append(x)
            return _Tensor, x.dtype, x.shape, x.stride(), x.device
        if kind is list or kind is tuple:
            return list, *[self.described(each, varies) for each in x]
        if varies and (kind is float or (kind is int and x < 2**63)):
            self.numbers.setdefault(kind, []).append(x)
            return (kind,)
        if isinstance(x, torch.Generator):
            self.generator = x
            return torch.Generator, None
        if kind is torch.device and x.type == "cuda" and x.index is None:
            x = torch.device("cuda", torch.cuda.current_device())
        # By its text, since -0.0 == 0.0.
        return (kind, x, repr(x)) if kind is float or kind is complex else (kind, x)


def _rebuilt(description: Any, tensor: Callable[[_Tensor], Any], number: Callable[[type], Any]) -> Any:
    kind, *rest = description
    if kind is _Tensor:
        return tensor(_Tensor(*rest))
    if kind is list:
        return [_rebuilt(each, tensor, number) for each in rest]
    return rest[0] if rest else number(kind)


@cache
def _varying(operator: Operator) -> Mapping[int | str, bool]:
    """By position and by name, whether numbers in an argument are fed."""
    found = rule_for(operator)
    assert found is not None
    varying: dict[int | str, bool] = {}
    for position, argument in enumerate(operator._schema.arguments):
        varying[position] = varying[argument.name] = found.takes_array(
            argument.name if argument.kwarg_only else position
        )
    return varying


def run(
    operator: Operator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    options: Options,
    in_place: bool = False,
) -> Any:
    """Compute an operator that has a rule. `in_place`, it may update its first argument and return that."""
    operands, varying = _Operands(), _varying(operator)
    described = tuple([operands.described(x, varying[i]) for i, x in enumerate(args)])
    named = tuple([(k, operands.described(x, varying[k])) for k, x in kwargs.items()])
    settings = options, torch.get_num_threads(), torch.get_default_dtype()
    return _compiled(operator, described, named, settings)(
        operands, _donated(args[0], operands.tensors) if in_place else 0
    )


def _donated(first: Any, tensors: list[torch.Tensor]) -> int:
    """How many tensors the first argument holds, if they can be written while the others are read."""
    count = 1 if isinstance(first, torch.Tensor) else len(first)
    plain = not any(0 in x.stride() or x.is_conj() or x.is_neg() for x in tensors[:count])
    return count if plain and are_apart(tensors, count) else 0


@lru_cache(_CACHE_SIZE)
def _compiled(operator: Operator, args: Any, kwargs: Any, settings: tuple[Any, ...]) -> _Call:
    return _Call(operator, args, dict(kwargs), dict(settings[0]))


class _Call:
    def __init__(
        self, operator: Operator, args: Any, kwargs: dict[str, Any], options: dict[str, Any]
    ) -> None:
        def arguments(tensor: Callable[[_Tensor], Any], number: Callable[[type], Any]) -> tuple[Any, Any]:
            given = [_rebuilt(x, tensor, number) for x in args]
            return given, {name: _rebuilt(x, tensor, number) for name, x in kwargs.items()}

        tensors: list[_Tensor] = []
        kinds: list[type] = []
        device = arguments(tensors.append, kinds.append)[1].get("device")
        stand_ins = iter([1])  # Then 2, so that the ends of a range ascend.
        expected = _on_meta(operator, *arguments(_meta_tensor, lambda kind: kind(next(stand_ins, 2))))

        self._program = program = Program()
        with recording(Origin(operator=str(operator))):
            inputs = iter(
                [program.tensor(tuple(x.shape), x.dtype, layout_of(x.shape, x.strides)) for x in tensors]
            )
            numbers = {kind: _numbers(kind, kinds.count(kind)) for kind in dict.fromkeys(kinds)}
            given = arguments(lambda _: next(inputs), lambda kind: next(numbers[kind]))
            results = tree_map_only(
                torch.Tensor, lambda y: Result(element_type(y.dtype), tuple(y.shape)), expected
            )
            found = apply(operator, *given, results, program.key)
            outputs: list[Array] = []
            self._form = _planned(found, expected, outputs)
            graph = finished(outputs)
        device = device or device_of((x.device, x.dtype, len(x.shape)) for x in tensors)
        program.compile(graph, device, options)

    def __call__(self, operands: _Operands, donated: int) -> Any:
        numbers = [np.array(values, _NUMBER_TYPES[kind]) for kind, values in operands.numbers.items()]
        outputs = self._program.run(operands.tensors, numbers, operands.generator, donated)
        return _formed(self._form, iter(outputs), set(map(id, operands.tensors[:donated])))


def _planned(found: Any, expected: Any, outputs: list[Array]) -> Any:
    """Add the results to `outputs`. For each, gives the shape and strides to set, unless it has them."""
    if found is None:
        return None
    if not isinstance(found, Array):
        return [_planned(y, each, outputs) for y, each in zip(found, expected or [None] * len(found))]
    if expected is None:
        outputs.append(found)
        return ()
    strides = dense_strides(expected.shape, expected.stride())
    outputs.append(layout_of(expected.shape, strides).written(found))
    plain = strides == torch.empty(expected.shape, device="meta").stride() and expected.numel()
    return () if plain else (expected.shape, strides)


def _formed(form: Any, outputs: Iterator[torch.Tensor], updated: set[int]) -> Any:
    if type(form) is tuple:
        y = next(outputs)
        return y.as_strided_(*form) if form and id(y) not in updated else y
    return form and [_formed(each, outputs, updated) for each in form]


def _numbers(kind: type, count: int) -> Iterator[Array]:
    vector = new_input((count,), _NUMBER_TYPES[kind])
    return iter([ops.Number(vector[i].value) for i in range(count)])


def _meta_tensor(x: _Tensor) -> torch.Tensor:
    return torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device="meta")


def _on_meta(operator: Operator, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """PyTorch checks the arguments, and says what the results are like. None where that depends on data."""
    if any(each.name == "device" for each in operator._schema.arguments):
        kwargs |= {"device": torch.device("meta")}
    kwargs.pop("pin_memory", None)
    try:
        return operator(*args, **kwargs)
    except NotImplementedError:
        return None
