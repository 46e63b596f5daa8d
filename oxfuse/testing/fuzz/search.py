"""Hypothesis looks for a recipe whose graph a target gets wrong, and shrinks it."""

from functools import lru_cache

import hypothesis
from hypothesis import strategies

from oxfuse.testing.fuzz.moves import WEIGHTED
from oxfuse.testing.fuzz.recipes import Recipe, random_case
from oxfuse.testing.target import Target

# Hypothesis mixes the larger integers of imported source files into its own, which would make the
# graphs depend on what else has been imported.
_SEEDS = strategies.binary(min_size=7, max_size=7).map(int.from_bytes)
_STEPS = strategies.tuples(strategies.sampled_from(WEIGHTED), strategies.integers(0, 99))
# Left to itself, Hypothesis draws mostly short lists.
_RECIPES = strategies.integers(1, 8).flatmap(
    lambda least: strategies.lists(_STEPS, min_size=least, max_size=20)
)
# A seed gives every target the same recipes, so they share the graphs and the reference backend's results.
_CASE_CACHE_SIZE = 256
_shared_case = lru_cache(_CASE_CACHE_SIZE)(random_case)


def search(target: Target, examples: int, seed: int) -> None:
    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(sketch_seed=_SEEDS, recipe=_RECIPES)
    def random_graph(sketch_seed: int, recipe: Recipe) -> None:
        _shared_case(sketch_seed, tuple(recipe)).check(target)

    random_graph()
