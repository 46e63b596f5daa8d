"""`jit`: a Python function is traced and compiled when it is first called."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from types import MethodType
from typing import Any, NamedTuple, TypeAlias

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
from oxfuse.frontend.captures import Captures
from oxfuse.frontend.defaults import chosen_float
from oxfuse.frontend.keys import is_hashable, tree_key, value_key
from oxfuse.frontend.lazy.recipes import record_anew
from oxfuse.frontend.lazy.tensor import Tensor, apply
from oxfuse.frontend.reads import code_that_runs
from oxfuse.frontend.scalars import Arithmetic
from oxfuse.frontend.trace import Input, as_input, parameter_names, record
from oxfuse.graph.dtypes import INT64, check_unmasked
from oxfuse.graph.feeds import Signature
from oxfuse.graph.model import Value
from oxfuse.graph.spec import Spec
from oxfuse.ops.recording import is_recording
from oxfuse.runtime.api import compile
from oxfuse.runtime.model import Model

Function: TypeAlias = Callable[..., Any]
Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]


class CacheInfo(NamedTuple):
    """As `functools.lru_cache` reports it. A miss is a compilation."""

    hits: int
    misses: int
    maxsize: int
    currsize: int


@dataclass(frozen=True)
class _Compiled:
    model: Model
    results: trees.Structure
    captures: Captures
    arithmetic: Arithmetic
    constants: tuple[Value, ...]
    """Kept, so that a trace for other shapes gets the same arrays."""

    def run(self, feeds: list[Any]) -> Any:
        outputs = self.model.run(feeds)
        if self.results[0] is None:
            return outputs[0]
        return trees.build(self.results, lambda number: None if number is None else outputs[number])


def jit(
    *arguments: Any,
    backend: str | Backend = "cpu",
    static: str | Iterable[str] = (),
    cache_size: int = 128,
    **options: Any,
) -> Any:
    """`jit(function, *specs)` is the function, compiled. Without a function it is a decorator.

    It takes and returns NumPy arrays, nested in tuples, lists and dicts. Without specs it compiles
    for each new set of types and shapes, and keeps the last `cache_size`; Python's numbers
    are inputs too, unless `static` names their parameter. With specs it compiles once. Either way
    it compiles again when a variable, attribute or array that the function reads has changed.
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
        self._cache: OrderedDict[Hashable, _Compiled] = OrderedDict()
        self._cache_size, self._hits, self._misses = cache_size, 0, 0
        self._lock = threading.RLock()

    def cache_info(self) -> CacheInfo:
        return CacheInfo(self._hits, self._misses, self._cache_size, len(self._cache))

    def cache_clear(self) -> None:
        with self._lock:
            self._cache.clear()
            self._hits = self._misses = 0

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
        try:
            return self._run(args, kwargs)
        except _LazyArgument:
            pass
        return apply(self._lazily, (args, kwargs), {}, record_anew)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _lazily(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return trees.mapped(lambda y: None if y is None else ops.asarray(y), self._inline(args, kwargs))

    def _cached(self, key: Hashable) -> _Compiled | None:
        if (compiled := self._cache.get(key)) is None:
            return None
        if not compiled.captures.unchanged():
            # The other shapes go too, or they would keep the old weights alive.
            with self._lock:
                for other, each in self._cache.copy().items():
                    if each is compiled or not each.captures.unchanged():
                        self._cache.pop(other, None)
            return None
        with self._lock:
            self._hits += 1
            if len(self._cache) > 1 and key in self._cache:
                self._cache.move_to_end(key)
        return compiled

    def _compile(self, key: Hashable, arguments: Arguments, arithmetic: Arithmetic) -> _Compiled:
        """Trace the function on arguments that have an `Input` in place of each feed."""
        with code_that_runs() as ran:
            graph, results = record(self._function, *arguments, self._options.get("limits"))
        fixed = [leaf for leaf in trees.leaves(arguments) if not isinstance(leaf, Input)]
        captures = Captures([self._function, *fixed], ran)
        arithmetic.finish(graph)
        options: dict[str, Any] = {**self._options, "picklable": False}
        compiled = _Compiled(compile(graph, **options), results, captures, arithmetic, graph.constants)
        with self._lock:
            self._misses += 1
            self._cache[key] = compiled
            if len(self._cache) > self._cache_size:
                self._cache.popitem(last=False)
        return compiled

    @abstractmethod
    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the compilation that the arguments need, which is made if there is none."""

    @abstractmethod
    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Add the function's work to the trace that calls it."""


class _ByTypes(Jitted):
    def __init__(self, function: Function, options: dict[str, Any], static: set[str], size: int) -> None:
        super().__init__(function, options, size)
        self._settings, self._static = (static, size), static
        self._places = _static_places(function, static)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], literals: bool = False) -> Any:
        """With `literals`, Python's numbers are compiled in."""
        feeds: list[Any] = []
        numbers: list[complex] = []

        def leaf_key(leaf: Any) -> Hashable:
            kind = type(leaf)
            if (kind is float or kind is int or kind is complex) and not literals:
                numbers.append(leaf)
                feeds.append(np.asarray(leaf))
                return kind.__name__
            if kind is not np.ndarray:
                if not is_array(leaf):
                    return _fixed(leaf)
                check_unmasked(leaf)
                leaf = np.asarray(_feed(leaf))
            feeds.append(leaf)
            return leaf.shape, leaf.dtype

        places, static = self._places, self._static
        key = (
            chosen_float(),
            *[tree_key(x, _fixed if i in places else leaf_key) for i, x in enumerate(args)],
            *kwargs,
            *[tree_key(x, _fixed if name in static else leaf_key) for name, x in kwargs.items()],
        )
        if (compiled := self._cached(key)) is None:
            arithmetic, remaining = Arithmetic(), iter(feeds)

            def traced(leaf: Any) -> Any:
                if type(leaf) in (int, float, complex) and not literals:
                    dtype = next(remaining).dtype
                    return Input(Spec((), INT64 if type(leaf) is int else dtype), arithmetic.argument)
                if is_array(leaf):
                    feed = next(remaining)
                    return Input(Spec(feed.shape, feed.dtype))
                return leaf

            compiled = self._compile(key, self._mapped(traced, args, kwargs), arithmetic)
        if numbers and not compiled.arithmetic.agrees_with_python(numbers):
            return self._run(args, kwargs, literals=True)
        return compiled.run(feeds)

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Or NumPy, with its own bits, would do the work on captured arrays.
        def captured(leaf: Any) -> Any:
            return ops.asarray(leaf) if is_array(leaf) and not isinstance(leaf, ops.Array) else leaf

        args, kwargs = self._mapped(captured, args, kwargs)
        return self._function(*args, **kwargs)

    def _mapped(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """The arguments, with the function applied to each leaf of those that are not static."""
        return (
            tuple([x if i in self._places else trees.mapped(function, x) for i, x in enumerate(args)]),
            {name: x if name in self._static else trees.mapped(function, x) for name, x in kwargs.items()},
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


class _LazyArgument(Exception):
    """Ends the reading of the arguments, so that only a call with a lazy tensor pays for finding it."""


def _feed(leaf: Any) -> Any:
    if type(leaf) is np.ndarray:
        return leaf
    if isinstance(leaf, Tensor):
        raise _LazyArgument
    if isinstance(leaf, ops.Array):
        raise ForeignValue("a value cannot be used outside the builder or trace that made it")
    return leaf


def _fixed(leaf: Any) -> Hashable:
    """The key of an argument that is compiled in."""
    if not is_hashable(leaf):
        raise TypeRule(
            f"a {type(leaf).__name__} is neither an input nor hashable; pass arrays in tuples, lists or dicts"
        )
    return value_key(leaf)


class _BySpecs(Jitted):
    def __init__(self, function: Function, options: dict[str, Any], specs: tuple[Any, ...]) -> None:
        super().__init__(function, options, 1)
        self._settings = (specs,)
        self._specs, self._inputs = specs, trees.mapped(as_input, specs)
        self._names = parameter_names(function, len(specs))
        self._flat = all(isinstance(spec, Spec) for spec in specs)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._flat and not kwargs and len(args) == len(self._specs):
            feeds = list(map(_feed, args))
        else:
            feeds = [_feed(value) for _, value in self._matched(args, kwargs)]
        key = chosen_float()
        return (self._cached(key) or self._compile(key, (self._inputs, {}), Arithmetic())).run(feeds)

    def _lazily(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # The specs hold for tensors as they do for arrays.
        graph = record(lambda *inputs: inputs, self._inputs, {}, None).graph
        values = [value for _, value in self._matched(args, kwargs)]
        blanks = [
            np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, ops.Array) else x  # type: ignore[arg-type]
            for x in values
        ]
        signature = Signature(graph)
        signature.bind([feed.shape for feed in signature.collect(blanks)])
        return super()._lazily(args, kwargs)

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
