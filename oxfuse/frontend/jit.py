"""`jit`: a Python function is traced and compiled when it is first called."""

from __future__ import annotations

import functools
import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from types import MethodType
from typing import Any, TypeAlias

import numpy as np

from oxfuse import ops
from oxfuse.backends.protocol import Backend
from oxfuse.errors import (
    DuplicateName,
    ExtraInput,
    ForeignValue,
    InputCount,
    InputType,
    InvalidAttribute,
    MissingInput,
    TypeRule,
)
from oxfuse.frontend import trees
from oxfuse.frontend.trace import Input, Traced, as_input, parameter_names, record
from oxfuse.graph.dtypes import FLOAT64, INT64
from oxfuse.graph.spec import Spec
from oxfuse.ops.recording import is_recording
from oxfuse.runtime.api import compile
from oxfuse.runtime.model import Model

Function: TypeAlias = Callable[..., Any]
Compiled: TypeAlias = tuple[Model, trees.Structure]


def jit(
    *arguments: Any,
    backend: str | Backend = "cpu",
    static: str | Iterable[str] = (),
    cache_size: int = 128,
    **options: Any,
) -> Any:
    """`jit(function, *specs)` is the function, compiled. Without a function it is a decorator.

    It takes and returns NumPy arrays, nested in tuples, lists and dicts. Without specs it compiles
    for each new set of types and shapes, and keeps the last `cache_size`; Python's ints and floats
    are inputs too, unless `static` names their parameter. With specs it compiles once.
    `options` are those of `compile`.
    """
    if not arguments or isinstance(arguments[0], Spec | tuple | list | dict):
        options |= {"backend": backend, "static": static, "cache_size": cache_size}
        return lambda function: jit(function, *arguments, **options)
    function, *specs = arguments
    if not callable(function):
        raise InvalidAttribute(f"only a function can be compiled, not a {type(function).__name__}")
    if not isinstance(cache_size, int) or cache_size < 1:
        raise InvalidAttribute(f"cache_size is a whole number from 1, not {cache_size!r}")
    if specs and static:
        raise InvalidAttribute("with specs every argument is an input; fix others with `functools.partial`")
    options["backend"] = backend
    if specs:
        return _BySpecs(function, options, tuple(specs))
    return _ByTypes(function, options, {static} if isinstance(static, str) else set(static), cache_size)


class Jitted(ABC):
    _settings: tuple[Any, ...]
    """The further arguments of a subclass."""

    def __init__(self, function: Function, options: dict[str, Any], cache_size: int) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, options
        self._compiled = functools.lru_cache(cache_size)(self._compile)
        self.cache_info, self.cache_clear = self._compiled.cache_info, self._compiled.cache_clear

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it decorates a definition, as a function is, and otherwise by how it was made."""
        name = getattr(self, "__qualname__", "")
        with suppress(AttributeError, KeyError):
            if attrgetter(name)(sys.modules[self.__module__]) is self:
                return name
        return type(self), (self._function, self._options, *self._settings)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_recording():
            return self._inline(args, kwargs)
        key, feeds = self._read(args, kwargs)
        model, results = self._compiled(key)
        outputs = model.run(feeds)
        if results[0] is None:
            return outputs[0]
        return trees.build(results, lambda number: None if number is None else outputs[number])

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _compile(self, key: Any) -> Compiled:
        graph, results = self._trace(key)
        options: dict[str, Any] = {**self._options, "picklable": False}
        return compile(graph, **options), results

    @abstractmethod
    def _read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Hashable, Any]:
        """Which compilation the arguments need, and its feeds."""

    @abstractmethod
    def _trace(self, key: Any) -> Traced: ...

    @abstractmethod
    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Add the function's work to the trace that calls it."""


class _ByTypes(Jitted):
    def __init__(self, function: Function, options: dict[str, Any], static: set[str], size: int) -> None:
        super().__init__(function, options, size)
        self._settings, self._static = (static, size), static
        self._places = _static_places(function, static)

    def _read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Hashable, Any]:
        feeds: list[Any] = []

        def describe(leaf: Any) -> Hashable:
            kind = type(leaf)
            if kind is float or kind is int:
                feeds.append(np.asarray(leaf))
                return ops.Number, (), FLOAT64 if kind is float else INT64
            if kind is not np.ndarray:
                if not is_array(leaf):
                    return _fixed(leaf)
                leaf = np.asarray(_unleaked(leaf))
            feeds.append(leaf)
            return ops.Array, leaf.shape, leaf.dtype

        places, static = self._places, self._static
        positional = [trees.structure_of(x, _fixed if i in places else describe) for i, x in enumerate(args)]
        named = [trees.structure_of(x, _fixed if name in static else describe) for name, x in kwargs.items()]
        return (tuple(positional), tuple(kwargs), tuple(named)), feeds

    def _trace(self, key: Any) -> Traced:
        positional, names, named = key
        args = trees.build((tuple, None, positional), _argument)
        kwargs = trees.build((dict, names, named), _argument)
        return record(self._function, args, kwargs, self._options.get("limits"))

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Or NumPy, with its own bits, would do the work on captured arrays.
        def captured(leaf: Any) -> Any:
            return ops.asarray(leaf) if is_array(leaf) and not isinstance(leaf, ops.Array) else leaf

        return self._function(
            *(x if i in self._places else trees.mapped(captured, x) for i, x in enumerate(args)),
            **{name: x if name in self._static else trees.mapped(captured, x) for name, x in kwargs.items()},
        )


def _static_places(function: Function, static: set[str]) -> set[int]:
    if not static:
        return set()
    parameters = inspect.signature(function).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for name in static - parameters.keys():
            raise InvalidAttribute(f"`{name}` is not one of the parameters, {list(parameters)}")
    return {i for i, name in enumerate(parameter_names(function, len(parameters))) if name in static}


def is_array(leaf: Any) -> bool:
    return hasattr(leaf, "__array__") and not isinstance(leaf, type | str)


def _unleaked(leaf: Any) -> Any:
    if isinstance(leaf, ops.Array):
        raise ForeignValue("a value cannot be used outside the builder or trace that made it")
    return leaf


def _fixed(leaf: Any) -> tuple[object, ...]:
    """The description of an argument that is compiled in."""
    try:
        hash(leaf)
    except TypeError:
        raise TypeRule(
            f"a {type(leaf).__name__} is neither an input nor hashable; pass arrays in tuples, lists or dicts"
        ) from None
    # Equal values may still compile differently: 1 and 1.0, or 0.0 and -0.0.
    return None, leaf, (type(leaf), isinstance(leaf, float | np.floating) and str(leaf))


def _argument(description: tuple[Any, Any, Any]) -> Any:
    match description:
        case None, value, _:
            return value
        case handle, shape, dtype:
            return Input(Spec(shape, dtype), handle)


class _BySpecs(Jitted):
    def __init__(self, function: Function, options: dict[str, Any], specs: tuple[Any, ...]) -> None:
        super().__init__(function, options, 1)
        self._settings = (specs,)
        self._specs, self._inputs = specs, trees.mapped(as_input, specs)
        self._names = parameter_names(function, len(specs))
        self._flat = all(isinstance(spec, Spec) for spec in specs)

    def _read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Hashable, Any]:
        if self._flat and not kwargs and len(args) == len(self._specs):
            return None, list(map(_unleaked, args))
        return None, [_unleaked(value) for _, value in self._matched(args, kwargs)]

    def _trace(self, key: Any) -> Traced:
        return record(self._function, self._inputs, {}, self._options.get("limits"))

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        values = (
            ops.asarray(value, None if is_array(value) and ops.weak_dtype(value) is None else spec.dtype)
            for spec, value in self._matched(args, kwargs)
        )
        return self._function(*trees.mapped(lambda _: next(values), self._specs))

    def _matched(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[tuple[Spec, Any]]:
        if len(args) > len(self._specs):
            counts = {"expected": len(self._specs), "found": len(args)}
            raise InputCount("expected {expected} arguments, found {found}".format_map(counts), **counts)
        given = dict(zip(self._names, args))
        for name in given.keys() & kwargs.keys():
            raise DuplicateName(f"the argument `{name}` is given twice", name=name)
        return _match(dict(zip(self._names, self._specs)), given | kwargs, "")


def _match(specs: Any, given: Any, prefix: str) -> Iterator[tuple[Spec, Any]]:
    """Each spec of a container with the value in its place, or with its default."""
    wanted, found = trees.children(specs) or {}, trees.children(given)
    if found is None:
        name, kinds = prefix[:-1], {"expected": type(specs).__name__, "found": type(given).__name__}
        raise InputType(f"`{name}` must be a {kinds['expected']}, not a {kinds['found']}", name=name, **kinds)
    counts = {"expected": len(wanted), "found": len(found)}
    for key in found.keys() - wanted.keys():
        raise ExtraInput(f"there is no spec for `{prefix}{key}`", name=f"{prefix}{key}", **counts)
    for key, spec in wanted.items():
        if not isinstance(spec, Spec):
            yield from _match(spec, found.get(key, {}), f"{prefix}{key}.")
        elif key in found or spec.default is not None:
            yield spec, found.get(key, spec.default)
        else:
            raise MissingInput(f"the argument `{prefix}{key}` is missing", name=f"{prefix}{key}", **counts)
