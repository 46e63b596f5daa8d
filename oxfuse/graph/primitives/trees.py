"""Decision trees: the primitive that walks them, and the attributes that describe them."""

import hashlib
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from oxfuse.errors import InvalidAttribute, ShapeRule, TypeRule
from oxfuse.graph.dims import show
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, INT64, Data
from oxfuse.graph.model import Value
from oxfuse.graph.primitives.registry import Kind, Require, Type, check_sizes, primitive, shared_dtype

# The modes of a node, in the order in which ONNX's TreeEnsemble numbers them.
LESS_EQUAL, LESS, GREATER_EQUAL, GREATER, EQUAL, NOT_EQUAL, MEMBER, LEAF = range(8)
# How votes combine, and the vote that changes nothing.
NEUTRAL = {"add": 0.0, "minimum": np.inf, "maximum": -np.inf}


@dataclass(frozen=True, eq=False, repr=False)
class _Arrays:
    """Some arrays as one attribute of a node. They never change."""

    @cached_property
    def _digest(self) -> str:
        state = hashlib.sha256()
        for array in (np.ascontiguousarray(getattr(self, field.name)) for field in fields(self)):
            state.update(f"{array.dtype} {array.shape}".encode() + array.tobytes())
        return state.hexdigest()

    def __repr__(self) -> str:
        return f"sha256:{self._digest[:32]}"


@dataclass(frozen=True, eq=False, repr=False)
class Forest(_Arrays):
    """The nodes of all trees, numbered together. Most fields have an entry for each node."""

    roots: Data
    modes: Data
    features: Data
    splits: Data
    children: Data
    """Pairs: where to go if the test fails, and if it holds."""
    missing_holds: Data
    """Whether the test holds for NaN. NOT_EQUAL does anyway."""
    members: Data
    """The set of each MEMBER node in turn, each ending with NaN."""

    def __post_init__(self) -> None:
        (count,), per_node = self.modes.shape, (self.features, self.splits, self.children, self.missing_holds)
        if [field.shape for field in per_node] != [(count,), (count,), (count, 2), (count,)]:
            raise InvalidAttribute("the attributes that describe the nodes differ in length")
        check_range(self.modes, LEAF + 1, "mode")
        check_range(np.append(self.roots, self.children[self.branches]), len(self.modes), "node")
        check_range(self.features[self.branches], 2**31 - 1, "feature")
        owners, sets = np.count_nonzero(self.modes == MEMBER), np.count_nonzero(np.isnan(self.members))
        if owners and owners != sets:
            raise InvalidAttribute(f"{owners} nodes test membership, but there are {sets} sets")

    @property
    def branches(self) -> Data:
        return np.flatnonzero(self.modes != LEAF)

    @property
    def depth(self) -> int:
        return self._levels[0]

    @property
    def tree_of(self) -> Data:
        """The tree that reaches each leaf. For any other node it is -1."""
        return self._levels[1]

    @cached_property
    def _levels(self) -> tuple[int, Data]:
        """Branches of one tree may share a child, so a node waits until all that lead to it are done."""
        owners, is_branch = self._owners(), self.modes != LEAF
        waiting = np.bincount(self.children[is_branch & (owners >= 0)].ravel(), minlength=len(owners))
        nodes, depth, scratch = self.roots[waiting[self.roots] == 0], 0, np.empty_like(owners)
        while len(below := self.children[nodes[is_branch[nodes]]].ravel()):
            np.subtract.at(waiting, below, 1)
            nodes, depth = _distinct(below[waiting[below] == 0], scratch), depth + 1
        if waiting.any():
            raise InvalidAttribute("a tree's nodes form a cycle")
        return depth, np.where(is_branch, -1, owners)

    def _owners(self) -> Data:
        """The tree that reaches each node, or -1."""
        owners = np.full(len(self.modes), -1, INT64)
        trees, nodes, scratch = np.arange(len(self.roots)), self.roots, np.empty_like(owners)
        while len(nodes):
            is_new = owners[nodes] < 0
            owners[nodes[is_new]] = trees[is_new]
            if (owners[nodes] != trees).any():
                raise InvalidAttribute("two trees share a node")
            branches = _distinct(nodes[is_new & (self.modes[nodes] != LEAF)], scratch)
            trees, nodes = owners[branches].repeat(2), self.children[branches].ravel()
        return owners

    def memberships(self) -> tuple[Data, Data]:
        """Each member of a set, after the node whose set it is."""
        owners, ends = np.flatnonzero(self.modes == MEMBER), np.isnan(self.members)
        sets = np.cumsum(ends)
        listed = ~ends & (sets < len(owners))
        return owners[sets[listed]], self.members[listed]


@dataclass(frozen=True, eq=False, repr=False)
class Votes(_Arrays):
    """Each gives a weight to a target, for the rows that reach its leaf. They ascend by leaf, then target."""

    leaves: Data
    targets: Data
    weights: Data

    def __post_init__(self) -> None:
        if not len(self.leaves) == len(self.targets) == len(self.weights):
            raise InvalidAttribute("the attributes that describe the votes differ in length")
        leaves, targets = np.diff(self.leaves), np.diff(self.targets)
        if not ((leaves > 0) | ((leaves == 0) & (targets > 0))).all():
            raise InvalidAttribute("votes must ascend by leaf and target")


def _distinct(nodes: Data, scratch: Data) -> Data:
    """Without a sort. `scratch` has room for a number at every node."""
    scratch[nodes] = places = np.arange(len(nodes))
    kept: Data = nodes[scratch[nodes] == places]
    return kept


def check_range(numbers: Any, count: int, what: str) -> None:
    if (outside := numbers[(numbers < 0) | (numbers >= count)]).size:
        raise InvalidAttribute(f"there is no {what} {outside[0]}")


@primitive(Kind.OTHER, "tree_votes")
def _tree_votes(
    require: Require, rows: Value, *, forest: Forest, votes: Votes, targets: int, combine: str
) -> list[Type]:
    dtype = shared_dtype([rows], {FLOAT32, FLOAT64})
    if {forest.splits.dtype, forest.members.dtype, votes.weights.dtype} != {dtype}:
        raise TypeRule(f"the splits and weights must be {dtype}, like the rows")
    if len(rows.shape) != 2:
        raise ShapeRule(f"the rows must be a matrix, not of shape {show(rows.shape)}")
    if combine not in NEUTRAL:
        raise InvalidAttribute(f"votes combine by one of {list(NEUTRAL)}, not by {combine!r}")
    check_range(votes.targets, targets, "target")
    check_range(votes.leaves, len(forest.modes), "node")
    if (forest.tree_of[votes.leaves] < 0).any():
        raise InvalidAttribute("a vote belongs to no leaf of a tree")
    needed = int(forest.features[forest.branches].max(initial=-1)) + 1
    require(needed, "is at most", rows.shape[1], lambda: f"the trees read {needed} features")
    return [(dtype, check_sizes(require, (rows.shape[0], targets)))]
