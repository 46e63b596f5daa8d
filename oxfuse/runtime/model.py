"""The compiled model."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from oxfuse.backends.accelerator import LARGE_TRANSFER, Accelerator
from oxfuse.backends.executable import Compiled, Outputs
from oxfuse.errors import NotPicklable
from oxfuse.graph.feeds import Feeds
from oxfuse.graph.model import Graph
from oxfuse.graph.pickling import SameVersion
from oxfuse.ops.array import Array
from oxfuse.ops.recording import is_recording
from oxfuse.runtime.complex import ComplexInterface
from oxfuse.runtime.driver import Compiler
from oxfuse.runtime.variants import VariantChooser

# On an accelerator, one run uploads and one downloads while a third works.
_RUNS_IN_FLIGHT = 3


class Model(Compiled):
    """What `oxfuse.compile` returns.

    `inputs` and `outputs` are Specs, `backend` is the name of the backend that was asked for,
    and `plan` shows which backend runs what. A pickle holds its source, and is compiled where it lands.
    """

    def __init__(self, graph: Graph, compiler: Compiler, recipe: "partial[Model] | None") -> None:
        first = compiler.compile(graph)
        self.inputs = graph.variants.inputs if graph.variants else graph.inputs
        self.outputs, self.backend, self.plan = graph.outputs, compiler.backend.name, first.plan
        self._run = (VariantChooser(first, graph.variants, compiler) if graph.variants else first).run
        if any(spec.dtype.kind == "c" for spec in (*graph.inputs, *graph.outputs)):
            adopt = compiler.backend._adopter() if isinstance(compiler.backend, Accelerator) else None
            self._run = ComplexInterface(graph, first, adopt).run
        self._recipe, self._transfers = recipe, isinstance(compiler.backend, Accelerator)

    def run(self, feeds: Feeds = (), seed: int = 0) -> Outputs:
        """Compute the outputs: new arrays that the caller owns.

        `feeds` is a mapping by name, or a sequence of either every input or exactly those
        without defaults. `seed` keys the random operators that have no seed of their own.
        """
        if is_recording() and _holds_traced(feeds):
            outputs: Outputs = import_module("oxfuse.frontend.models").recorded(self, feeds)
            return outputs
        return self._run(feeds, seed)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The only output, or else all. Inputs go by position or name, and may be traced or lazy."""
        # By name, since the front ends are written with this class.
        return import_module("oxfuse.frontend.models").call(self, args, kwargs)

    def run_many(self, feeds: Iterable[Feeds], seed: int = 0) -> list[Outputs]:
        """`run` on each set of feeds. On a GPU, the transfers of a list of NumPy feeds overlap the work."""
        # An iterator may refill one array, and a device array is ordered with this thread's stream.
        if not (self._transfers and isinstance(feeds, Sequence) and feeds and all(map(_numpy_bytes, feeds))):
            return super().run_many(feeds, seed)
        first = self.run(feeds[0], seed)
        if _numpy_bytes(feeds[0]) + _numpy_bytes(first) < LARGE_TRANSFER:
            return [first, *super().run_many(feeds[1:], seed)]
        from concurrent.futures import ThreadPoolExecutor  # Slow to import, and seldom needed.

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


def run_donating(model: Model, feeds: Any, donated: Iterable[int | str], seed: int = 0) -> Outputs:
    """`model.run`, in which an output may be the array of one of the donated feeds, updated in place."""
    return model._run(feeds, seed, [feeds[i] for i in donated])


def _holds_traced(feeds: Any) -> bool:
    items = (
        feeds.values() if isinstance(feeds, Mapping) else feeds if isinstance(feeds, Sequence) else [feeds]
    )
    return any(isinstance(x, Array) for x in items)


def _unpickled(checked: object, recipe: Callable[[], Model]) -> Model:
    return recipe()


def _numpy_bytes(feeds: Feeds) -> int:
    """The size of the arrays, or 0 unless all are NumPy's."""
    arrays = feeds.values() if isinstance(feeds, Mapping) else feeds
    all_numpy = isinstance(arrays, Collection) and all(isinstance(x, np.ndarray) for x in arrays)
    return sum(x.nbytes for x in arrays) if all_numpy else 0
