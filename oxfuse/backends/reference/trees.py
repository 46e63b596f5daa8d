"""The primitive that walks decision trees."""

import numpy as np

from oxfuse.graph.dtypes import Data
from oxfuse.graph.primitives.trees import LEAF, MEMBER, NEUTRAL, NOT_EQUAL, Forest, Votes
from oxfuse.numerics.reductions import reduce_max, reduce_min, reduce_sum

_REDUCTIONS = {"add": reduce_sum, "minimum": reduce_min, "maximum": reduce_max}


def _leaves(rows: Data, forest: Forest) -> Data:
    """Where each row ends in each tree."""
    members = set(zip(*(part.tolist() for part in forest.memberships())))
    leaves = np.tile(forest.roots, (len(rows), 1))
    row, tree = np.nonzero(forest.modes[leaves] != LEAF)
    while len(row):
        nodes = leaves[row, tree]
        x, split, modes = rows[row, forest.features[nodes]], forest.splits[nodes], forest.modes[nodes]
        listed, asked = np.zeros(len(x), bool), modes == MEMBER
        listed[asked] = [pair in members for pair in zip(nodes[asked].tolist(), x[asked].tolist())]
        holds = np.choose(
            modes, [x <= split, x < split, x >= split, x > split, x == split, x != split, listed]
        )
        holds = np.where(np.isnan(x), forest.missing_holds[nodes] | (modes == NOT_EQUAL), holds)
        leaves[row, tree] = nodes = forest.children[nodes, holds.astype(int)]
        row, tree = (each[forest.modes[nodes] != LEAF] for each in (row, tree))
    return leaves


def tree_votes(rows: Data, *, forest: Forest, votes: Votes, targets: int, combine: str) -> Data:
    leaves = _leaves(rows, forest)
    result = np.full((len(rows), targets), NEUTRAL[combine], rows.dtype)
    for target in np.unique(votes.targets):
        own = votes.targets == target
        weights = np.full(len(forest.modes), NEUTRAL[combine], rows.dtype)
        weights[votes.leaves[own]] = votes.weights[own]
        voters = np.unique(forest.tree_of[votes.leaves[own]])
        result[:, target] = _REDUCTIONS[combine](weights[leaves[:, voters]], (1,))[:, 0]
    return result
