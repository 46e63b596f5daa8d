"""Waiting work, compiled. A structure is compiled once for each backend and set of options."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from oxfuse.backends.discovery import find_backend
from oxfuse.backends.protocol import Backend
from oxfuse.frontend.lazy.history import Cell, Structure, gather
from oxfuse.graph.dtypes import frozen
from oxfuse.runtime import api
from oxfuse.runtime.model import Model

MODELS_KEPT = 64


class Prepared:
    """What `oxfuse.prepare` returns.

    `num_outputs` counts the tensors that it was given. `model` computes those that had no value
    yet, and is None if there were none.
    """

    def __init__(self, cells: Sequence[Cell], backend: str | Backend, options: dict[str, Any]) -> None:
        chosen = find_backend(backend)
        structure, self._feeds, self._cells = gather(cells)
        self.num_outputs = len(cells)
        self.model = _compile(structure, _Settings(chosen, options)) if self._cells else None

    def run(self) -> None:
        """Compute the tensors and fill them. Each call does the work again."""
        if self.model is not None:
            for cell, result in zip(self._cells, self.model.run(self._feeds)):
                cell.source = frozen(result)

    def __repr__(self) -> str:
        return f"<Prepared: {self.num_outputs} outputs>"


class _Settings:
    """A backend and its options as a key, though a plugin's backend need not be hashable."""

    def __init__(self, backend: Backend, options: dict[str, Any]) -> None:
        self.backend, self.options = backend, options
        try:
            self._key: object = id(backend), frozenset((k, type(v), v) for k, v in options.items())
        except TypeError:
            self._key = object()  # An option that can change never matches again.

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Settings) and self._key == other._key


@lru_cache(MODELS_KEPT)
def _compile(structure: Structure, settings: _Settings) -> Model:
    graph, options = structure.graph(), dict(settings.options)
    if options.pop("optimize", True):
        # Folding would take from the backend whatever starts from a range.
        graph = api.optimize(graph, skip=["fold"]).graph
    return api.compile(graph, settings.backend, optimize=False, **options)
