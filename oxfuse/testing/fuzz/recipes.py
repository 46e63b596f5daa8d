"""A recipe is a list of moves with a seed each. With a seed for the sketch, it stands for one case."""

import random
from collections.abc import Sequence
from typing import TypeAlias

from oxfuse.ops.array import Array
from oxfuse.testing.case import Case, record
from oxfuse.testing.fuzz.moves import MOVES, WEIGHTED
from oxfuse.testing.fuzz.sketch import RUNS, Sketch

Recipe: TypeAlias = Sequence[tuple[str, int]]

# The share of its feeds that each run donates. The last run shows that the others left nothing behind.
_DONATED_SHARES = (1, 0.5, 0)


def numbered_recipe(number: int) -> Recipe:
    """One of an endless list. Most are short, since a fusion spans few moves."""
    draw = random.Random(number)
    length = draw.choice((1, 2, 2, 2, 3, 3, 3, 4, 5, 8))
    return [(draw.choice(WEIGHTED), draw.randrange(100)) for _ in range(length)]


def random_case(sketch_seed: int, recipe: Recipe) -> Case:
    """The case that a recipe stands for. A failure prints both arguments."""
    sketch = Sketch(sketch_seed)

    def function() -> list[Array]:
        for name, seed in recipe:
            sketch.make(MOVES[name], seed)
        return sketch.outputs()

    graph = record(function)
    runs = [[sketch.feeds[value][run] for value in graph.arguments] for run in range(RUNS)]
    donated = [[i for i in range(len(graph.arguments)) if sketch.chance(share)] for share in _DONATED_SHARES]
    return Case(graph, runs, donated=donated)
