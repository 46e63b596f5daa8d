"""What every compiled graph shares: checking feeds, and naming results."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TypeAlias, overload

from oxfuse.backends.profile import Profile, StepTime, profiled
from oxfuse.errors import UnknownOutput
from oxfuse.graph.dtypes import Data
from oxfuse.graph.feeds import Adopt, Feeds, Signature
from oxfuse.graph.model import Graph
from oxfuse.graph.sizes import Sizes

# How many distinct sets of input shapes keep their binding.
BINDING_CACHE_SIZE = 128

# The seed of a run, and then the iteration number of each enclosing loop.
Seed: TypeAlias = tuple[int, ...]
# The positions of the inputs that the caller has given up. A result may take over such an array.
Donated: TypeAlias = tuple[int, ...]


class Outputs(Sequence[Data]):
    """The arrays of one run, in declared order. They can be looked up by position or by name."""

    __slots__ = ("_arrays", "names")

    def __init__(self, arrays: list[Data], names: tuple[str, ...]) -> None:
        self._arrays = arrays
        self.names = names

    @overload
    def __getitem__(self, key: int | str) -> Data: ...
    @overload
    def __getitem__(self, key: slice) -> list[Data]: ...
    def __getitem__(self, key: int | str | slice) -> Data | list[Data]:
        if not isinstance(key, str):
            return self._arrays[key]
        if key not in self.names:
            raise UnknownOutput(f"there is no output `{key}`; the outputs are {list(self.names)}", name=key)
        return self._arrays[self.names.index(key)]

    def __len__(self) -> int:
        return len(self._arrays)

    def __iter__(self) -> Iterator[Data]:
        return iter(self._arrays)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.names

    def __repr__(self) -> str:
        return f"Outputs({', '.join(f'{name}={array!r}' for name, array in zip(self.names, self._arrays))})"


class Compiled(ABC):
    """It can be run any number of times, from any number of threads."""

    @abstractmethod
    def run(self, feeds: Feeds = (), seed: int = 0) -> Outputs: ...

    def run_many(self, feeds: Iterable[Feeds], seed: int = 0) -> list[Outputs]:
        """`run` on each set of feeds, in order."""
        return [self.run(one, seed) for one in feeds]

    def profile(self, feeds: Feeds = (), seed: int = 0) -> Profile:
        """Time each step of a run. Another run goes first, to bind the sizes and warm the caches."""
        self.run(feeds, seed)
        steps: list[StepTime] = []
        token = profiled.set(steps)
        try:
            self.run(feeds, seed)
        finally:
            profiled.reset(token)
        return Profile(steps)


class Executable(Compiled):
    """A compiled graph. `steps` has a line for each step that it takes."""

    def __init__(self, graph: Graph, steps: Sequence[str] = (), adopt: Adopt | None = None) -> None:
        self.inputs, self.outputs, self.steps = graph.inputs, graph.outputs, tuple(steps)
        self.signature = Signature(graph, adopt)
        self._names = tuple(spec.name for spec in graph.outputs)
        self._bind = lru_cache(BINDING_CACHE_SIZE)(self.signature.bind)

    def run(self, feeds: Feeds = (), seed: int = 0, donated: Collection[object] = ()) -> Outputs:
        """`donated` are those of the feeds that the caller gives up."""
        arrays = self.signature.collect(feeds)
        return self.run_checked(arrays, tuple([array.shape for array in arrays]), seed, donated)

    def run_checked(
        self,
        arrays: Sequence[Data],
        shapes: tuple[tuple[int, ...], ...],
        seed: int,
        donated: Collection[object],
    ) -> Outputs:
        """For arrays that the signature has collected."""
        positions = _positions(arrays, donated) if donated else ()
        return Outputs(self.execute(arrays, self._bind(shapes), (seed,), positions), self._names)

    @abstractmethod
    def execute(self, arrays: Sequence[Data], sizes: Sizes, seed: Seed, donated: Donated = ()) -> list[Data]:
        """From inputs that fit `sizes`. A result is a donated array, or shares memory with nothing."""


def _positions(arrays: Sequence[Data], donated: Collection[object]) -> Donated:
    """An array that is fed twice is still needed."""
    given, ids = set(map(id, donated)), list(map(id, arrays))
    if len(set(ids)) < len(ids):
        given -= {each for each, count in Counter(ids).items() if count > 1}
    return tuple([i for i, each in enumerate(ids) if each in given])
