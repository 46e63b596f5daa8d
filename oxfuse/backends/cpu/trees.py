"""Lays a forest out for _kernels/trees.pyx.

The kernel turns a row's floats into unsigned keys of the same order, with NaN last. Keys wrap around, so that
NaN is also next to the lowest. Each comparison is then one test: whether a key lies in a range.
"""

import math
from typing import NamedTuple

import numpy as np

from oxfuse._kernels.trees import TreesKernel, keys_of
from oxfuse.backends.cpu.addressing import Addressing
from oxfuse.graph.dtypes import FLOAT64, Data
from oxfuse.graph.primitives import trees
from oxfuse.graph.primitives.trees import Forest, Votes
from oxfuse.numerics.reductions import CHUNK
from oxfuse.plan.steps import Standalone

_LANES = 32
_NODE_WORDS = 4
# Making a feature's key beforehand costs as much as making it in this many steps.
_STEPS_PER_KEY = 2
# So that every offset fits in 32 bits.
_MAX_ENTRIES = 1 << 28


class Tables(NamedTuple):
    trees: int
    nodes: Data
    """In pairs: a leaf that no tree has and each root, twice, and then the children of each branch."""
    steps: int
    """How many a walk takes before the first look at whether it has finished."""
    raw: bool
    """Whether each step makes its own key, which is cheaper where a row's walks read few of its features."""
    features: Data
    """Otherwise, those of which the keys are made beforehand. A node's column is a position among them."""
    ballots: Data
    weights: Data
    accumulators: int
    merges: Data
    """Pairs of accumulators. When all votes are in, each second one is added to its first."""
    totals: Data
    """The accumulator that then holds each target."""


class _Tests(NamedTuple):
    """For each node. One that is no branch has a span of 0."""

    low: Data
    span: Data
    features: Data
    children: Data


def lower_trees(step: Standalone, addressing: Addressing) -> TreesKernel:
    attributes, (rows, features) = step.nodes[0].attributes, step.operand.shape
    return TreesKernel(
        _tables(**attributes),
        attributes["combine"],
        trees.NEUTRAL[attributes["combine"]],
        x=addressing.operand(step.operand, features),
        result=addressing.operand(step.result, attributes["targets"]),
        rows=addressing.size(rows),
    )


def _tables(forest: Forest, votes: Votes, targets: int, combine: str) -> Tables:
    tests = _tests(forest)
    accumulator_of, counts = _accumulators(forest, votes, targets, combine)
    totals = np.cumsum(counts) - counts
    first_votes, ballots, weights = _ballots(votes, totals[votes.targets] + accumulator_of, combine, tests)

    is_branch = tests.span > 0
    branches = np.flatnonzero(is_branch)
    copied = np.append(np.append(-1, forest.roots).repeat(2), tests.children[branches])
    if max(len(copied), len(ballots), counts.sum()) >= _MAX_ENTRIES:
        raise MemoryError(f"a forest may have {_MAX_ENTRIES} nodes, votes or partial sums")
    nodes = np.zeros((len(is_branch), _NODE_WORDS), tests.low.dtype)
    nodes[:, 0], nodes[:, 1] = np.where(is_branch, tests.low, first_votes), tests.span
    # The depths that the trees would have if they were balanced.
    depths = np.log2(np.bincount(forest.tree_of[forest.tree_of >= 0]))
    features, columns = np.unique(tests.features[branches], return_inverse=True)
    raw = bool(depths.sum() < _STEPS_PER_KEY * len(features))
    features, nodes[branches, 2] = (features[:0], tests.features[branches]) if raw else (features, columns)
    nodes[branches, 3] = (1 + len(forest.roots) + np.arange(len(branches))) * 2 * _NODE_WORDS
    nodes = np.concatenate([nodes, np.zeros((1, _NODE_WORDS), nodes.dtype)]).take(copied, axis=0)
    leaves = np.flatnonzero(nodes[:, 1] == 0)
    nodes[leaves, 3] = leaves // 2 * 2 * _NODE_WORDS + leaves % 2
    pairs = nodes.reshape(-1, 2, _NODE_WORDS).swapaxes(1, 2).flatten()
    features, ballots, merges, totals = (
        np.ascontiguousarray(each, np.uint32) for each in (features, ballots, _merges(totals, counts), totals)
    )
    count, steps = len(forest.roots), math.ceil(depths.sum() / max(len(depths), 1))
    return Tables(count, pairs, steps, raw, features, ballots, weights, int(counts.sum()), merges, totals)


def _tests(forest: Forest) -> _Tests:
    modes, split = forest.modes, keys_of(forest.splits)
    nan = ~split.dtype.type(0)
    # No float has the key 0. It keeps a range from being empty, as for a split that is NaN.
    below, missing = modes <= trees.LESS, forest.missing_holds.astype(split.dtype)
    low = np.where(below | (split == nan), -missing, split + (modes == trees.GREATER))
    high = np.where(split == nan, 0, np.where(below, split - (modes == trees.LESS), nan - 1 + missing))
    span = np.where(modes == trees.LEAF, 0, high - low + 1)
    children = np.where((modes == trees.NOT_EQUAL)[:, None], forest.children[:, ::-1], forest.children)
    tests = _Tests(low, span, forest.features, children)

    # The other tests ask whether a key is in a set.
    of_sets = (modes >= trees.EQUAL) & (modes <= trees.MEMBER)
    low[of_sets], span[of_sets] = 0, 1
    single = np.flatnonzero(of_sets & (modes != trees.MEMBER) & (split != nan))
    with_nan = np.flatnonzero(of_sets & (modes != trees.NOT_EQUAL) & forest.missing_holds)
    listing, members = forest.memberships()
    owners = np.concatenate([single, with_nan, listing])
    keys = np.concatenate([split[single], np.full(len(with_nan), nan), keys_of(members)])
    order = np.lexsort((keys, owners))
    return _with_searches(tests, owners[order], keys[order])


def _with_searches(tests: _Tests, owners: Data, keys: Data) -> _Tests:
    """Turns each node that owns some keys into a binary search among them."""
    nodes, start, count = np.unique(owners, return_index=True, return_counts=True)
    stop, used, added = start + count, len(tests.low), 2 * (len(keys) - len(nodes))
    low, span, features, children = (
        np.concatenate([each, np.zeros((added, *each.shape[1:]), each.dtype)]) for each in tests
    )
    while len(nodes):
        middle, several = (start + stop) // 2, stop - start > 1
        low[nodes], span[nodes] = keys[middle], np.where(several, -keys[middle], 1)
        nodes, start, middle, stop = (each[several] for each in (nodes, start, middle, stop))
        halves = used + np.arange(2 * len(nodes)).reshape(-1, 2)
        features[halves], children[halves] = features[nodes, None], children[nodes, None]
        children[nodes], used = halves, used + halves.size
        nodes, start, stop = halves.T.ravel(), np.append(start, middle), np.append(middle, stop)
    return _Tests(low, span, features, children)


def _accumulators(forest: Forest, votes: Votes, targets: int, combine: str) -> tuple[Data, Data]:
    """Which of its target's accumulators takes each vote, and how many each target has.

    For a sum they are the lanes of rule 4, chunk after chunk.
    """
    if combine != "add":
        return np.zeros_like(votes.targets), np.ones(targets, np.int64)
    count = max(len(forest.roots), 1)
    pairs, pair_of = np.unique(votes.targets * count + forest.tree_of[votes.leaves], return_inverse=True)
    voters = np.bincount(pairs // count, minlength=targets)
    rank = pair_of - (np.cumsum(voters) - voters)[votes.targets]
    lanes = voters // CHUNK * _LANES + np.minimum(voters % CHUNK, _LANES)
    return rank // CHUNK * _LANES + rank % _LANES, np.maximum(lanes, 1)


def _merges(firsts: Data, counts: Data) -> Data:
    """The additions of rule 4: across the lanes of each chunk, and then likewise across the chunks."""
    numbers = np.arange(counts.sum())
    chunk, lane = np.divmod(numbers - np.repeat(firsts, counts), _LANES)
    halves = [16, 8, 4, 2, 1]
    rounds = [(lane // half == 1, np.full_like(lane, half)) for half in halves]
    rounds.append(((lane == 0) & (chunk >= _LANES), chunk // _LANES * _LANES * _LANES))
    rounds += [((lane == 0) & (chunk // half == 1), np.full_like(lane, half * _LANES)) for half in halves]
    return np.concatenate([np.column_stack([numbers[now] - back[now], numbers[now]]) for now, back in rounds])


def _ballots(votes: Votes, accumulators: Data, combine: str, tests: _Tests) -> tuple[Data, Data, Data]:
    """Each node's first vote, and then the ballots and the weights of all votes."""
    # Neutral votes go, as most of a classifier's do. The first vote here is one, for a leaf with no other.
    matters = votes.weights != trees.NEUTRAL[combine]
    leaves = votes.leaves[matters]
    goes_on = np.diff(leaves, append=-1) == 0
    starts = np.flatnonzero(np.diff(leaves, prepend=-1))
    first_votes = np.zeros_like(tests.low)
    first_votes[leaves[starts]] = starts + 1
    weights = np.append(trees.NEUTRAL[combine], votes.weights[matters].astype(FLOAT64))
    return first_votes, np.append(0, 2 * accumulators[matters] + goes_on), weights
