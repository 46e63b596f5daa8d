"""Chooses the sizes of a model's symbols that nobody has given."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.evidence.decoders import Decoder
from oxfuse.graph import dims
from oxfuse.graph.boxes import BoxSpec
from oxfuse.graph.feeds import Signature
from oxfuse.graph.model import Graph
from oxfuse.graph.sizes import Guard, Sizes
from oxfuse.graph.spec import Spec, as_shape

# Tried in turn: a short sequence, and then the sides of the images that models are trained on.
_USUAL = (16, 64, 224, 256, 384, 512)
_MAX_SOUGHT = 4096


def declared_inputs(graph: Graph) -> tuple[Spec, ...]:
    """Every input, also those whose defaults the graph holds as constants."""
    return graph.inputs if graph.variants is None else graph.variants.inputs


def containers_of(spec: Spec) -> tuple[str, ...]:
    return spec.containers if isinstance(spec, BoxSpec) else ()


def symbols_of(specs: Sequence[Spec]) -> list[str]:
    found = (name for spec in specs for dim in as_shape(spec.shape) for name in sorted(dims.symbols([dim])))
    return list(dict.fromkeys(found))


def batch_symbols(graph: Graph) -> list[str]:
    """The leading symbol that all inputs share. Where the model names none, each input has its own."""
    specs = [spec for spec in graph.inputs if spec.required and spec.shape]
    leading = list(dict.fromkeys(spec.shape[0] for spec in specs))
    if len(leading) == 1 or all(spec.shape[0] == f"{spec.name}[0]" for spec in specs):
        return [dim for dim in leading if isinstance(dim, str)]
    decoder = Decoder.of(graph)  # Its cache and positions may have another axis in front.
    return [decoder.batch] if decoder and isinstance(decoder.batch, str) else []


def known_sizes(graph: Graph, given: Mapping[str, int], feeds: Mapping[str, Any]) -> dict[str, int]:
    """The sizes that were asked for, and those that the feeds settle."""
    specs = declared_inputs(graph)
    symbols = symbols_of(specs)
    for name, size in given.items():
        if name not in symbols:
            problem = f"its inputs have {', '.join(symbols) or 'only fixed sizes'}"
            raise InvalidAttribute(f"the model has no dimension `{name}`; {problem}")
        if not isinstance(size, int) or size < 0:
            raise InvalidAttribute(f"the size of `{name}` is a whole number from 0, not {size!r}")
    known = dict(given)
    for spec in specs:
        if isinstance(feed := feeds.get(spec.name), np.ndarray):
            for dim, size in zip(spec.shape, feed.shape):
                if isinstance(dim, str) and known.setdefault(dim, size) != size and dim in given:
                    raise spec.wrong_shape(feed.shape, f" where {dim} = {given[dim]}")
    return known


def complete_sizes(
    graph: Graph, known: Mapping[str, int], preferred: Mapping[str, int] | None = None
) -> dict[str, int]:
    """A size for every symbol of the inputs, such that the model's guards hold.

    Unless a guard objects, a symbol has its `preferred` size, and otherwise a batch has one row.
    A decoder gets one token after a filled cache.
    """
    free = [name for name in symbols_of(graph.inputs) if name not in known]
    batch = [name for name in free if name in batch_symbols(graph) or "batch" in name.lower()]
    hints = dict.fromkeys(batch, 1) | dict(preferred or {})
    decoder, problems = Decoder.of(graph), []
    for usual in _USUAL:
        wanted = (decoder.lengths(known, usual) if decoder else {}) | hints
        sizes = {name: wanted.get(name, usual) for name in free} | dict(known)
        _satisfy(list(graph.guards), sizes, sorted(free, key=lambda name: name not in hints))
        try:
            bound(graph, sizes)
        except ShapeRule as problem:
            problems.append(problem)
        else:
            return sizes
    if free:
        problems[0].message += "; choose sizes with --dim"
    raise problems[0]


def bound(graph: Graph, sizes: Mapping[str, int]) -> Sizes:
    """The sizes, once they have passed the guards and the limits."""
    shapes = [() if isinstance(s, BoxSpec) else Sizes(sizes).shape(as_shape(s.shape)) for s in graph.inputs]
    return Signature(graph).bind(shapes)


def _satisfy(guards: Sequence[Guard], sizes: dict[str, int], free: list[str]) -> None:
    """For each guard that fails, change one free symbol, the later ones first, and then hold it."""
    for guard in guards:
        used = dims.symbols(guard)
        if used <= sizes.keys() and not guard.holds(Sizes(sizes)):
            trials = ({n: size} for n in reversed(free) if n in used for size in _nearest_first(sizes[n]))
            for name, size in next((t for t in trials if guard.holds(Sizes(sizes | t))), {}).items():
                sizes[name] = size
                free.remove(name)


def _nearest_first(size: int) -> list[int]:
    """1 comes last: it broadcasts to anything, but is seldom what the model means."""
    return [*sorted(range(2, _MAX_SOUGHT), key=lambda other: abs(other - size)), 1]
