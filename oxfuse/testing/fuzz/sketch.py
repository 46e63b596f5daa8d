"""A random graph in the making, and the choices that moves are made of."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from oxfuse import ops
from oxfuse.errors import LimitExceeded, ShapeRule, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import CASTABLE, FLOAT32, Data, DType
from oxfuse.graph.model import Node, Origin, Value
from oxfuse.graph.primitives import multiply_adds
from oxfuse.graph.sizes import Guard, Sizes
from oxfuse.graph.spec import Spec
from oxfuse.ops.array import Array
from oxfuse.testing.data import DTYPES, Sampler

Item = TypeVar("Item")
Move: TypeAlias = Callable[["Sketch"], Array | Sequence[Array]]

RUNS = 3
"""How many sets of feeds a graph gets. Each has its own sizes for the symbols."""

ALL_DTYPES = tuple(sorted(CASTABLE, key=str))

_SMALL = (1, 2, 2, 3, 3, 4, 5, 6, 7)
_AROUND_TILES = (8, 12, 13, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65)
_BEYOND_BLOCKS = (100, 130, 257, 520, 1100)
# What the reference backend does in a few milliseconds.
_MAX_ELEMENTS, _MAX_MULTIPLY_ADDS, _HIGHEST_RANK = 70_000, 200_000, 5
_ATTEMPTS = 4


class Unfit(Exception):
    """The move cannot be made with the choices so far."""


def _inner_guards(nodes: Iterable[Node]) -> Iterator[Guard]:
    for body in (body for node in nodes for body in node.bodies):
        yield from body.guards
        yield from _inner_guards(body.nodes)


def _bound_symbols() -> tuple[set[str | None], set[str]]:
    """The symbols that the shapes of the inputs give, and those that data gives."""
    builder = ops.recorder().builder
    fed = {dims.symbol_name(dim) for value in builder.inputs for dim in value.shape}
    return fed, {name for node in builder.nodes for name in node.new_symbols}


class Sketch:
    """It must be used while a graph is recording."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.sample = Sampler(seed)
        # A NaN hides whatever is computed from it, so most graphs have no edge values.
        self._edges = self.choose((0, 0, 0, 0, 0.01, 0.3))
        self._dtypes = self.choose(((FLOAT32,), (FLOAT32,), DTYPES, ALL_DTYPES))
        self._symbolic = self.choose((0, 0.3, 0.7))
        self.symbols: dict[str, list[int]] = {}
        self.feeds: dict[Value, list[Data]] = {}
        self.values: list[Array] = []

    def make(self, move: Move, seed: int) -> None:
        """Add a move's nodes. One that fails in any run, or grows too large, is undone and tried again."""
        self.sample = Sampler([self._seed, seed])
        for _ in range(_ATTEMPTS):
            count = len(self.values)
            try:
                with ops.recorder().recording(Origin(move.__name__)):
                    made = move(self)
                    self._check()
            except (Unfit, LimitExceeded, ShapeRule, TypeRule):
                del self.values[count:]
            else:
                self.values += [made] if isinstance(made, Array) else made
                return

    def outputs(self) -> list[Array]:
        """The values that nothing reads, and a few others, which a fusion must then keep."""
        self.sample = Sampler(self._seed)
        read = {value for node in ops.recorder().builder.nodes for value in node.inputs}
        inner = [
            Array(value)
            for value in ops.recorder().builder.producers
            if value in read and value.dtype in CASTABLE
        ]
        extra = [self.choose(inner) for _ in range(self.choose((0, 0, 1, 3)) if inner else 0)]
        return [x for x in self.values if x.value not in read] + extra or [ops.asarray(0.0)]

    def _check(self) -> None:
        builder = ops.recorder().builder
        fed, measured = _bound_symbols()
        if not all(node.needed_symbols() <= fed | measured for node in builder.nodes):
            raise Unfit
        products = set(map(multiply_adds, builder.nodes))
        guards = [*builder.guards, *(g for g in _inner_guards(builder.nodes) if dims.symbols(g) <= fed)]
        for sizes in self._sizes():
            if not all(guard.holds(sizes) for guard in guards):
                raise Unfit
            if max(sizes.shape(products), default=0) > _MAX_MULTIPLY_ADDS:
                raise Unfit
        for shape in {value.shape for value in builder.producers}:
            self._check_size(shape)

    def _check_size(self, shape: Shape) -> None:
        # With an empty axis, reducing it can still give as many elements as the others have.
        extents = zip(*map(self.extents, shape))
        if len(shape) > _HIGHEST_RANK or any(math.prod(filter(None, run)) > _MAX_ELEMENTS for run in extents):
            raise Unfit

    def _sizes(self) -> list[Sizes]:
        return [Sizes({name: sizes[run] for name, sizes in self.symbols.items()}) for run in range(RUNS)]

    def extents(self, dim: Dim) -> list[int]:
        """A dimension's size in each run."""
        if isinstance(dim, int):
            return [dim] * RUNS
        return [sizes[dim] for sizes in self._sizes()]

    def choose(self, options: Sequence[Item]) -> Item:
        if not options:
            raise Unfit
        return options[int(self.sample.random.integers(len(options)))]

    def chance(self, probability: float) -> bool:
        return self.sample.random.random() < probability

    def shuffled(self, items: Sequence[Item]) -> list[Item]:
        return [items[i] for i in self.sample.random.permutation(len(items))]

    def axis(self, x: Array) -> int:
        """More often the last one, as in real models."""
        return self.choose([*range(x.ndim), x.ndim - 1] if x.ndim else [])

    def size(self) -> int:
        if self.chance(0.02):
            return 0
        return self.choose(self.choose([_SMALL] * 6 + [_AROUND_TILES] * 5 + [_BEYOND_BLOCKS]))

    def symbol(self, sizes: list[int]) -> Dim:
        """A new symbol with these sizes in the runs. It must go into the shape of an input."""
        name = f"s{len(self.symbols)}"
        self.symbols[name] = sizes
        return dims.symbol(name)

    def expect(self, dim: Dim, sizes: list[int]) -> None:
        """Note the sizes that data will give a new symbol in the runs."""
        self.symbols.update(dict.fromkeys(dims.symbols([dim]), sizes))

    def dim(self) -> Dim:
        """A dimension for a new input: one in use, a new symbol or a number."""
        if (used := [dim for x in self.values for dim in x.shape]) and self.chance(0.2):
            return self.choose(used)
        return self.symbol([self.size() for _ in range(RUNS)]) if self.chance(self._symbolic) else self.size()

    def input(self, shape: Shape, dtype: DType, feed: Callable[[int, tuple[int, ...]], Data]) -> Array:
        """An input for which `feed(run, shape)` gives the data."""
        builder = ops.recorder().builder
        value = builder.input(Spec(shape, dtype, f"x{len(builder.inputs)}"))
        fed, measured = _bound_symbols()
        if not dims.symbols(shape) <= fed - measured:
            raise Unfit
        self._check_size(shape)
        self.feeds[value] = [feed(run, sizes.shape(shape)) for run, sizes in enumerate(self._sizes())]
        return Array(value)

    def leaf(self, shape: Shape, dtype: DType, constant: float = 0.5) -> Array:
        """A new input or, with the given probability where the shape allows it, a constant."""

        def data(run: int, shape: tuple[int, ...]) -> Data:
            return self.sample(*shape, dtype=dtype, edges=self._edges)

        if dims.is_static(shape) and self.chance(constant):
            self._check_size(shape)
            return ops.asarray(data(0, self._sizes()[0].shape(shape)))
        return self.input(shape, dtype, data)

    def operand(self, shape: Shape, dtype: DType) -> Array:
        """A value of exactly this type: an earlier one, a new one, or a view of a new one."""
        if (same := [x for x in self.values if (x.shape, x.dtype) == (shape, dtype)]) and self.chance(0.4):
            return self.choose(same)
        if not shape or self.chance(0.6):
            return self.leaf(shape, dtype)
        axis = self.choose(range(len(shape)))
        before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
        match self.choose(("transposed", "transposed", "sliced", "flipped", "reshaped", "broadcast")):
            case "transposed":
                return ops.moveaxis(self.operand((*before, *after, size), dtype), -1, axis)
            case "sliced":
                step = self.choose((1, 2))
                return ops.window(self.leaf((*before, step * size + 2, *after), dtype), axis, 1, size, step)
            case "flipped":
                return ops.flip(self.operand(shape, dtype), axis=axis)
            case "reshaped":
                return ops.reshape(self.operand(tuple(self.shuffled(shape)), dtype), shape)
        return ops.broadcast_to(self.operand((*before, 1, *after), dtype), shape)

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts with this one, in some runs only because a symbol is 1."""

        def other(dim: Dim) -> Dim:
            if self.chance(0.2):
                return self.dim() if dim == 1 else 1
            if self.chance(self._symbolic / 3):
                return self.symbol([self.choose((size, 1)) for size in self.extents(dim)])
            return dim

        kept = self.choose((len(shape), len(shape), 1, 0, self.choose(range(len(shape) + 1))))
        return tuple(map(other, shape[max(len(shape) - kept, 0) :]))

    def companion(self, x: Array, dtype: DType | None = None) -> Array:
        """A value that probably broadcasts with x. An earlier one makes the graph join up again."""
        dtype = x.dtype if dtype is None else dtype
        fitting = [
            y
            for y in self.values
            if y.dtype == dtype and all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1]))
        ]
        if fitting and self.chance(0.5):
            return self.choose(fitting)
        return self.operand(self.broadcastable(x.shape), dtype)

    def pick(self, rank: int = 0, dtypes: Collection[DType] = CASTABLE) -> Array:
        """A value with at least `rank` axes: usually the latest, so that chains grow long."""
        fitting = [x for x in self.values if x.ndim >= rank and x.dtype in dtypes]
        if fitting and self.chance(0.95):
            return fitting[-1] if self.chance(0.7) else self.choose(fitting)
        shape = tuple(self.dim() for _ in range(max(rank, self.choose((0, 1, 2, 2, 2, 3, 3, 3, 4)))))
        dtype = self.choose([each for each in self._dtypes if each in dtypes] or sorted(dtypes, key=str))
        self.values.append(self.leaf(shape, dtype, constant=0.05))
        return self.values[-1]
