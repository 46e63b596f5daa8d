"""From a caller's feeds to checked arrays and the sizes of the symbols."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from oxfuse._kernels.formulas import Formulas
from oxfuse.errors import (
    ExtraInput,
    InputCount,
    InputType,
    MissingInput,
    OxfuseError,
    ShapeRule,
    TypeRule,
    allocating,
)
from oxfuse.graph import dims, limits
from oxfuse.graph.device_buffers import DeviceBuffer
from oxfuse.graph.dims import Dim, Expr, Shape
from oxfuse.graph.dtypes import OBJECT, Data
from oxfuse.graph.formulas import formulas
from oxfuse.graph.model import Graph, GuardMessage, Origin
from oxfuse.graph.primitives import work_of
from oxfuse.graph.sizes import Guard, Sizes
from oxfuse.graph.spec import Spec

Feeds: TypeAlias = Mapping[str, Any] | Sequence[Any]
# Gives a feed that lies on the backend's device, and None for any other.
Adopt: TypeAlias = Callable[[object], DeviceBuffer | None]


class Signature:
    """All that checking a run needs from a graph. It keeps none of the weights alive."""

    def __init__(self, graph: Graph, adopt: Adopt | None = None) -> None:
        self.inputs = graph.inputs
        self._adopt = adopt
        self._order = [spec.name for spec in graph.inputs]
        self._names = frozenset(self._order)
        # An array of such a type needs no further look. One of objects may hold anything.
        self._dtypes = [None if value.dtype == OBJECT else value.dtype for value in graph.arguments]
        self._shapes = [value.shape for value in graph.arguments]
        firsts: dict[Shape, int] = {}
        self._first_alike = [firsts.setdefault(shape, i) for i, shape in enumerate(self._shapes)]
        self._guards = [(guard, dims.symbols(guard), message) for guard, message in graph.guards.items()]
        self.limits = graph.limits
        self._checks: dict[tuple[frozenset[str] | None, frozenset[str]], Formulas] = {}
        origins: dict[tuple[Shape, int], Origin] = {}
        self._macs = dims.total([work for work in map(work_of, graph.nodes) if work != 0])
        for values, origin in [(graph.arguments, Origin()), *((n.outputs, n.origin) for n in graph.nodes)]:
            for value in values:
                origins.setdefault((value.shape, value.dtype.itemsize), origin)
        self._tensors = [
            (*each, dims.symbols(each[0]), origin)
            for each, origin in origins.items()
            if not dims.is_static(each[0])
        ]

    def collect(self, feeds: Feeds) -> list[Data]:
        """An array of the declared type for every input, in order."""
        given: Any = feeds
        if type(feeds) is dict and feeds.keys() == self._names:
            given = map(feeds.__getitem__, self._order)
        elif type(feeds) is not list or len(feeds) != len(self.inputs):
            named = by_name(self.inputs, feeds)
            in_order = not isinstance(feeds, Mapping) and len(feeds) == len(self.inputs)
            given = feeds if in_order else [named.get(spec.name, spec.default) for spec in self.inputs]
        return [
            feed if type(feed) is np.ndarray and feed.dtype is dtype else self._convert(spec, feed)
            for spec, dtype, feed in zip(self.inputs, self._dtypes, given)
        ]

    def _convert(self, spec: Spec, feed: object) -> Any:
        try:
            buffer = self._adopt and self._adopt(feed)
        except TypeRule as error:
            raise spec._wrong_type(type(feed).__name__, f": {error.message}") from None
        if buffer is None:
            with allocating():
                return spec.convert(feed)
        if buffer.dtype != spec.value_type[0]:
            raise spec._wrong_type(str(buffer.dtype))
        return buffer

    def bind(self, shapes: Sequence[tuple[int, ...]]) -> Sizes:
        """The symbols' values for inputs of these shapes, checked against the guards and limits."""
        # A decoder has dozens of inputs that are alike, and new sizes at every token.
        distinct = [
            (self.inputs[i], self._shapes[i], shapes[i])
            for i, first in enumerate(self._first_alike)
            if i == first or shapes[i] != shapes[first]
        ]
        for spec, declared, shape in distinct:
            if len(declared) != len(shape):
                raise spec.wrong_shape(shape)
        sizes = Sizes(_solve((each[1:] for each in distinct), {}))
        for spec, declared, shape in distinct:
            used = sorted(dims.symbols(declared))
            if not sizes.symbols.keys() >= set(used):
                raise spec.wrong_shape(shape, " for some sizes of its symbols")
            if sizes.shape(declared) != shape:
                raise spec.wrong_shape(shape, f" where {_values(used, sizes)}" if used else "")
        return self._checked(None, sizes)

    def extend(self, declared: Sequence[Shape], sizes: Sizes, shapes: Iterable[tuple[int, ...]]) -> Sizes:
        """Add the symbols that data has just decided, and check what depends on them."""
        solved = Sizes(_solve(zip(declared, shapes), sizes.symbols))
        return self._checked(frozenset(sizes.symbols), solved)

    def _checked(self, known: frozenset[str] | None, sizes: Sizes) -> Sizes:
        self.checks(known, frozenset(sizes.symbols)).entries(sizes.symbols)
        return sizes

    def checks(self, known: frozenset[str] | None, bound: frozenset[str]) -> Formulas:
        """Code to test the guards and limits that the `bound` symbols decide, and the `known` did not."""
        if (known, bound) not in self._checks:

            def is_due(used: frozenset[str]) -> bool:
                return used <= bound and (known is None or not used <= known)

            guards = [(guard, message) for guard, used, message in self._guards if is_due(used)]
            tensors = [(shape, size, origin) for shape, size, used, origin in self._tensors if is_due(used)]
            macs = self._macs if is_due(dims.symbols([self._macs])) else 0
            most_bytes = min(self.limits.max_bytes, limits.ADDRESSABLE - 1)
            volumes = [
                (shape, min(self.limits.max_elements, most_bytes // size)) for shape, size, _ in tensors
            ]
            self._checks[known, bound] = formulas(
                (),
                partial(_check, self.limits, guards, tensors, macs),
                [guard for guard, _ in guards],
                [*volumes, ((macs,), self.limits.max_macs)],
            )
        return self._checks[known, bound]


def _check(
    allowed: limits.Limits,
    guards: Iterable[tuple[Guard, GuardMessage]],
    tensors: Iterable[tuple[Shape, int, Origin]],
    macs: Dim,
    sizes: Sizes,
) -> None:
    for guard, (problem, origin, specialized) in guards:
        if not guard.holds(sizes):
            message = f"{problem}, where {_values(sorted(dims.symbols(guard)), sizes)}"
            raise origin.blame(ShapeRule(message, _specialized=specialized))
    for shape, itemsize, origin in tensors:
        try:
            limits.check_tensor(allowed, sizes.shape(shape), itemsize)
        except OxfuseError as error:
            raise origin.blame(error) from None
    limits.check_macs(allowed, sizes[macs])


def by_name(inputs: Sequence[Spec], feeds: Feeds) -> Mapping[str, Any]:
    """The feeds under the names of their inputs. None is unknown, and none that is required is missing."""
    required = [spec for spec in inputs if spec.required]
    if not isinstance(feeds, Mapping):
        return _by_position(inputs, required, feeds)
    names = dict.fromkeys(spec.name for spec in inputs)
    counts = {"expected": len(inputs), "found": len(feeds)}
    for name in feeds:
        if name not in names:
            raise ExtraInput(f"there is no input `{name}`; the inputs are {[*names]}", name=name, **counts)
    for spec in required:
        if spec.name not in feeds:
            raise MissingInput(f"input `{spec.name}` is not fed", name=spec.name, **counts)
    return feeds


def _by_position(inputs: Sequence[Spec], required: Sequence[Spec], feeds: Sequence[Any]) -> Mapping[str, Any]:
    if not isinstance(feeds, Sequence) or isinstance(feeds, str | bytes):
        found = type(feeds).__name__
        problem = f"feeds are a mapping by name or a list in order, not a bare {found}"
        raise InputType(problem, name="", expected="mapping or sequence", found=found)
    if len(feeds) not in (len(inputs), len(required)):
        fewer = f" (or the {len(required)} without defaults)" if len(required) < len(inputs) else ""
        problem = f"expected {len(inputs)} inputs{fewer}, found {len(feeds)}"
        raise InputCount(problem, expected=len(inputs), found=len(feeds))
    return {spec.name: feed for spec, feed in zip(inputs if len(feeds) == len(inputs) else required, feeds)}


def _values(names: Iterable[str], sizes: Sizes) -> str:
    return ", ".join(f"{name} = {sizes.symbols[name]}" for name in names)


def _solve(shapes: Iterable[tuple[Shape, tuple[int, ...]]], known: Mapping[str, int]) -> dict[str, int]:
    """Symbol values from the dimensions that are linear in one unknown. Bare symbols go first."""
    found = dict(known)
    pending = [(dim, size) for pair in shapes for dim, size in zip(*pair) if isinstance(dim, Expr)]
    for dim, size in pending:
        if name := dims.symbol_name(dim):
            found.setdefault(name, size)
    while pending := [(dim, size) for dim, size in pending if not found.keys() >= dim.symbols]:
        count = len(found)
        for dim, size in pending:
            if len(unknown := dim.symbols - found.keys()) == 1:
                (name,) = unknown
                at_zero, at_one = (Sizes(found | {name: trial})[dim] for trial in (0, 1))
                if at_one != at_zero and (solution := (size - at_zero) // (at_one - at_zero)) >= 0:
                    found[name] = solution
        if len(found) == count:
            break
    return found
