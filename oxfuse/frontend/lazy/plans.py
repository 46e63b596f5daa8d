"""Waiting work, compiled. A structure is compiled once for each backend and set of options."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from oxfuse.backends.discovery import find_backend
from oxfuse.backends.protocol import Backend
from oxfuse.frontend.keys import Identity, is_hashable, value_key
from oxfuse.frontend.lazy.history import Cell, Structure, gather
from oxfuse.frontend.lazy.recipes import Recipe
from oxfuse.graph import dims
from oxfuse.graph.dtypes import frozen
from oxfuse.graph.model import Graph, Value
from oxfuse.runtime import api
from oxfuse.runtime.model import Model

MAX_MODELS = 64
MAX_MODEL_BYTES = 64 << 20
_BYTES_PER_NODE = 1024


class Prepared:
    """What `oxfuse.prepare` returns.

    `num_outputs` counts the tensors that it was given. `model` computes those that had no value
    yet, and is None if there were none.
    """

    def __init__(self, cells: Sequence[Cell], backend: str | Backend, options: dict[str, Any]) -> None:
        chosen = find_backend(backend)
        structure, self._feeds, self._cells = gather(cells)
        self.num_outputs = len(cells)
        self.model = _model(structure, chosen, options) if self._cells else None

    def run(self) -> None:
        """Compute the tensors and fill them. Each call does the work again."""
        if self.model is not None:
            for cell, result in zip(self._cells, self.model.run(self._feeds)):
                cell.source = frozen(result)

    def __repr__(self) -> str:
        return f"<Prepared: {self.num_outputs} outputs>"


class _Cached(NamedTuple):
    model: Model
    nbytes: int


_models: OrderedDict[Hashable, _Cached] = OrderedDict()
_lock = threading.RLock()


def _model(structure: Structure, backend: Backend, options: dict[str, Any]) -> Model:
    if not all(map(is_hashable, options.values())):
        return _compile(structure, backend, options).model  # Such an option could change unseen.
    key = structure, Identity(backend), value_key(sorted(options.items()))
    with _lock:
        if (cached := _models.get(key)) is not None:
            _models.move_to_end(key)
            return cached.model
    cached = _compile(structure, backend, options)
    with _lock:
        _models[key] = cached
        sizes = [each.nbytes for each in _models.values()]
        # The largest is not counted, or a loop with one large step would compile it each time round.
        while len(sizes) > MAX_MODELS or sum(sizes) - max(sizes) > MAX_MODEL_BYTES:
            _models.popitem(last=False)
            del sizes[0]
    return cached.model


def _compile(structure: Structure, backend: Backend, options: dict[str, Any]) -> _Cached:
    graph = structure.graph()
    # Folding would take from the backend whatever starts from a range.
    model = api.compile_without(["fold"], graph, backend, **options)
    tables = sum(step.table_bytes for step in {step for step, _ in structure.steps} if type(step) is Recipe)
    return _Cached(model, _peak_bytes(graph) + tables + _BYTES_PER_NODE * len(graph.nodes))


def _peak_bytes(graph: Graph) -> int:
    """The most that intermediate values take at once, which estimates the arena that a model keeps."""
    last_reader = {value: node for node in graph.nodes for value in node.inputs}
    results = set(graph.results)
    live: dict[Value, int] = {}
    total = peak = 0
    for node in graph.nodes:
        for value in set(node.outputs) - results:
            # A size that depends on data is taken to be as large as the largest operand.
            largest = max((live.get(x) or _nbytes(x) or 0 for x in node.inputs), default=0)
            live[value] = largest if (nbytes := _nbytes(value)) is None else nbytes
            total += live[value]
        peak = max(peak, total)
        for value in (*node.inputs, *node.outputs):
            if last_reader.get(value, node) is node:
                total -= live.pop(value, 0)
    return peak


def _nbytes(value: Value) -> int | None:
    count = dims.product(value.shape)
    return count * value.dtype.itemsize if isinstance(count, int) else None
