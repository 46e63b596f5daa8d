"""Decision trees: every test on edge values, and the order in which votes are added."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, Data
from oxfuse.graph.primitives.trees import LEAF, MEMBER, NEUTRAL, Forest, Votes
from oxfuse.numerics.reductions import CHUNK
from oxfuse.testing.case import Case, case, each_case


def random_forest(random: np.random.Generator, trees: int, features: int, splits: Data) -> Forest:
    """Trees of up to five branches, which may share children. They compare with the given numbers."""
    size = 8
    roots, local = np.arange(trees) * size, np.tile(np.arange(size), trees)
    modes = np.where(local < 5, random.integers(LEAF + 1, size=len(local)), LEAF)
    onward = np.minimum(local[:, None] + random.integers(1, 4, (len(local), 2)), size - 1)
    children, tested = np.repeat(roots, size)[:, None] + onward, random.integers(features, size=len(local))
    sets = [random.choice(splits, random.integers(6)) for _ in range(np.count_nonzero(modes == MEMBER))]
    members = np.array([x for each in sets for x in (*each[~np.isnan(each)], np.nan)], splits.dtype)
    missing_holds = random.random(len(local)) < 0.5
    return Forest(roots, modes, tested, random.choice(splits, len(local)), children, missing_holds, members)


def random_votes(random: np.random.Generator, forest: Forest, targets: int) -> Votes:
    """Large weights cancel, so that a sum shows its order."""
    leaves, chosen = np.nonzero(
        (forest.tree_of >= 0)[:, None] & (random.random((len(forest.modes), targets)) < 0.7)
    )
    weights = random.choice([2.0**55, -(2.0**55), 0.0, -0.0, 1.1, -3.3, 7.7], len(leaves))
    return Votes(leaves, chosen, weights.astype(forest.splits.dtype))


@each_case
def check_trees_compare_edge_values_and_combine_votes_in_order() -> Iterator[Case]:
    random = np.random.default_rng(0)
    for dtype in (FLOAT32, FLOAT64):
        tiny, huge = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
        edges = np.array([np.nan, -np.nan, np.inf, -np.inf, huge, -huge, tiny, -tiny, 0, -0.0, 1, -1], dtype)
        runs = [[random.choice(edges, (rows, 3))] for rows in (0, 1, 150)]
        for trees, combine in [(100, "add"), (1, "add"), *((3, combine) for combine in NEUTRAL)]:
            forest = random_forest(random, trees, 3, edges)
            settings = {"forest": forest, "votes": random_votes(random, forest, 3), "combine": combine}
            yield case(partial(ops.emit, "tree_votes", targets=4, **settings), *runs, shapes=[["rows", 3]])


@each_case
def check_the_votes_of_many_trees_are_added_in_chunks() -> Iterator[Case]:
    random, nodes = np.random.default_rng(1), np.arange(3 * CHUNK + 5)
    zeros = np.zeros_like(nodes)
    leaves = Forest(
        nodes, zeros + LEAF, zeros, zeros * 1.0, np.stack([zeros, zeros], 1), zeros > 0, np.empty(0, FLOAT64)
    )
    votes = random_votes(random, leaves, 2)
    function = partial(ops.emit, "tree_votes", forest=leaves, votes=votes, targets=2, combine="add")
    yield case(function, [np.zeros((2, 1))])
