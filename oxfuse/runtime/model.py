"""The compiled model."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any

import numpy as np

from oxfuse.backends.accelerator import LARGE_TRANSFER, Accelerator
from oxfuse.backends.driver.program import Compiler, Program
from oxfuse.backends.executable import Outputs
from oxfuse.errors import InputCount, InputShape, NotPicklable, ShapeRule
from oxfuse.graph.feeds import Feeds, by_name
from oxfuse.graph.model import Graph, Variants
from oxfuse.graph.pickling import SameVersion

# How many further plans a model keeps, for feeds that its first one cannot take.
PLANS_KEPT = 4
# On an accelerator, one run uploads and one downloads while a third works.
_RUNS_IN_FLIGHT = 3


class Model(Program):
    """What `oxfuse.compile` returns.

    `inputs` and `outputs` are Specs, `backend` is the name of the backend that was asked for,
    and `plan` shows which backend runs what. A pickle holds its source, and is compiled where it lands.
    """

    def __init__(self, graph: Graph, compiler: Compiler, recipe: "partial[Model] | None") -> None:
        super().__init__(graph, compiler)
        self._recipe = recipe
        self.backend = compiler.backend.name
        self._transfers = isinstance(compiler.backend, Accelerator)
        self._variant: Callable[[frozenset[str], bool, bool], Program] | None = None
        self._shares_symbols = graph.variants is not None and graph.variants.shares_symbols
        if graph.variants is not None:
            self.inputs = graph.variants.inputs
            self._variant = lru_cache(PLANS_KEPT)(partial(_plan_again, graph.variants, compiler))

    def run(self, feeds: Feeds = (), seed: int = 0) -> Outputs:
        """Compute the outputs: new arrays that the caller owns.

        `feeds` is a mapping by name, or a sequence of either every input or exactly those
        without defaults. `seed` keys the random operators that have no seed of their own.
        """
        try:
            arrays = self._signature.collect(feeds)
            sizes = self._bind(tuple([array.shape for array in arrays]))
            return Outputs((self._whole or self._execute)(arrays, sizes, (seed,)), self._names)
        except (InputCount, InputShape, ShapeRule) as error:
            if self._variant is None or (isinstance(error, ShapeRule) and not error._presumed):
                raise
            misfit = error

        named = by_name(self.inputs, feeds)
        fed = frozenset(spec.name for spec in self.inputs if spec.name in named and not spec.required)
        if isinstance(misfit, ShapeRule):
            return self._variant(fed, False, True).run(named, seed)
        attempt = partial(_run_variant, partial(self._variant, fed), named, seed)
        if isinstance(misfit, InputCount):
            try:
                return attempt(separate=False)
            except InputShape as error:
                misfit = error
        if not (self._shares_symbols and _only_symbols_disagree(misfit)):
            raise misfit
        try:
            return attempt(separate=True)
        except ShapeRule as error:
            raise misfit from error  # The names were right, and they explain it best.

    def run_many(self, feeds: Iterable[Feeds], seed: int = 0) -> list[Outputs]:
        """`run` on each set of feeds. On a GPU, the transfers of a list of NumPy feeds overlap the work."""
        # An iterator may refill one array, and a device array is ordered with this thread's stream.
        if not (self._transfers and isinstance(feeds, Sequence) and feeds and all(map(_numpy_bytes, feeds))):
            return super().run_many(feeds, seed)
        first = self.run(feeds[0], seed)
        if _numpy_bytes(feeds[0]) + _numpy_bytes(first) < LARGE_TRANSFER:
            return [first, *super().run_many(feeds[1:], seed)]
        with ThreadPoolExecutor(_RUNS_IN_FLIGHT) as pool:
            return [first, *pool.map(partial(self.run, seed=seed), feeds[1:])]

    def _portable(self) -> "partial[Model]":
        """The call of `compile` that makes this model on any machine."""
        if self._recipe is None:
            raise NotPicklable("this model was compiled with `picklable=False`, and has not kept its source")
        return self._recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (SameVersion(), self._portable())

    def __repr__(self) -> str:
        return f"<Model on {self.backend}: {len(self.inputs)} inputs, {len(self.outputs)} outputs>"


def _unpickled(checked: object, recipe: Callable[[], Model]) -> Model:
    return recipe()


def _numpy_bytes(feeds: Feeds) -> int:
    """The size of the arrays, or 0 unless all are NumPy's."""
    arrays = feeds.values() if isinstance(feeds, Mapping) else feeds
    all_numpy = isinstance(arrays, Collection) and all(isinstance(x, np.ndarray) for x in arrays)
    return sum(x.nbytes for x in arrays) if all_numpy else 0


def _plan_again(
    variants: Variants, compiler: Compiler, fed: frozenset[str], separate: bool, cautious: bool
) -> Program:
    return compiler.late(variants(fed, separate, cautious))


def _run_variant(
    variant: Callable[[bool, bool], Program], feeds: Feeds, seed: int, separate: bool
) -> Outputs:
    try:
        return variant(separate, False).run(feeds, seed)
    except ShapeRule as error:
        if not error._presumed:
            raise
    return variant(separate, True).run(feeds, seed)


def _only_symbols_disagree(error: InputShape) -> bool:
    fixed_sizes_fit = all(a == b or not isinstance(a, int) for a, b in zip(error.expected, error.found))
    return len(error.expected) == len(error.found) and fixed_sizes_fit
