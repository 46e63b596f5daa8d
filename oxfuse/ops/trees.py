"""`tree_votes` in other primitives: every row goes down one level of every tree in each step."""

from collections.abc import Callable

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import INT32, Data
from oxfuse.graph.primitives.trees import LEAF, MEMBER, NEUTRAL, NOT_EQUAL, Forest, Votes
from oxfuse.ops.array import Array

# By mode.
_COMPARISONS: list[Callable[[Array, Array], Array]] = [
    ops.less_equal,
    ops.less,
    ops.greater_equal,
    ops.greater,
    ops.equal,
    ops.not_equal,
]
_REDUCTIONS: dict[str, Callable[[Array, int], Array]] = {
    "add": ops.sum,
    "minimum": ops.min,
    "maximum": ops.max,
}


def level_by_level(rows: Array, *, forest: Forest, votes: Votes, targets: int, combine: str) -> Array:
    voters, slots, vote_slots = _ballots(forest.tree_of, votes, targets)
    width = int(slots.max(initial=0)) + 1
    table = np.full(len(forest.modes) * width, NEUTRAL[combine], rows.dtype)
    table[votes.leaves * width + vote_slots] = votes.weights
    leaves = ops.take(_leaves(forest, rows), voters, axis=1)
    cast = ops.where(slots >= 0, ops.take(table, leaves * width + np.maximum(slots, 0)), NEUTRAL[combine])
    return _REDUCTIONS[combine](cast, -1)


def _leaves(forest: Forest, rows: Array) -> Array:
    """Where each row ends in each tree."""
    branches = forest.modes != LEAF
    # A third child is for a missing value. A leaf leads to itself, so shallow trees wait for deep ones.
    if_missing = np.where(forest.missing_holds | (forest.modes == NOT_EQUAL), *forest.children.T[::-1])
    children = np.column_stack([forest.children, if_missing])
    children = np.where(branches[:, None], children, np.arange(len(branches))[:, None])
    steps = ops.asarray(children.ravel(), INT32)
    features = ops.asarray(np.where(branches, forest.features, 0), INT32)
    starts = ops.positions_along(rows.shape, 0) * rows.shape[1]
    holds = _test(forest)
    nodes = ops.asarray(forest.roots, INT32)
    for _ in range(forest.depth):
        values = ops.take(rows, starts + ops.take(features, nodes))
        way = ops.where(ops.isnan(values), 2, ops.astype(holds(nodes, values), INT32))
        nodes = ops.take(steps, nodes * 3 + way)
    return ops.broadcast_to(nodes, (rows.shape[0], len(forest.roots)))


def _test(forest: Forest) -> Callable[[Array, Array], Array]:
    """A function that says whether the nodes' tests hold. It makes only the comparisons that occur."""
    splits, modes = ops.asarray(forest.splits), ops.asarray(forest.modes, "uint8")
    used = [mode for mode in np.unique(forest.modes).tolist() if mode != LEAF]
    is_member = _membership(forest) if MEMBER in used else None

    def holds(nodes: Array, values: Array) -> Array:
        split = ops.take(splits, nodes)
        tests = [
            is_member(nodes, values) if is_member and mode == MEMBER else _COMPARISONS[mode](values, split)
            for mode in used
        ]
        result, *others = tests
        for mode, test in zip(used[1:], others):
            result = ops.where(ops.take(modes, nodes) == mode, test, result)
        return result

    return holds


def _membership(forest: Forest) -> Callable[[Array, Array], Array]:
    owners, members = forest.memberships()
    set_of = np.maximum(np.cumsum(forest.modes == MEMBER) - 1, 0)
    columns = _rank_among_equals(owners)
    padded = np.full((set_of[-1] + 1, columns.max(initial=-1) + 1), np.nan, members.dtype)
    padded[set_of[owners], columns] = members
    table, numbers = ops.asarray(padded), ops.asarray(set_of, INT32)
    return lambda nodes, values: ops.any(table[numbers[nodes]] == values[..., None], -1)


def _ballots(tree_of: Data, votes: Votes, targets: int) -> tuple[Data, Data, Data]:
    """Each tree numbers the targets that it votes for, so that a tree of one class costs the others nothing.

    Returns for each target the trees that vote for it and its slot in each, padded with -1;
    then each vote's slot.
    """
    pairs, pair_of = np.unique(tree_of[votes.leaves] * targets + votes.targets, return_inverse=True)
    trees, served = np.divmod(pairs, targets)
    slots = _rank_among_equals(trees)
    order = np.argsort(served, kind="stable")
    columns = _rank_among_equals(served[order])
    voters, target_slots = np.full((2, targets, columns.max(initial=-1) + 1), -1, INT32)
    voters[served[order], columns], target_slots[served[order], columns] = trees[order], slots[order]
    return voters, target_slots, slots[pair_of]


def _rank_among_equals(ascending: Data) -> Data:
    return np.arange(len(ascending)) - np.searchsorted(ascending, ascending)
