"""Decision trees, evaluated all at once: every sample goes down one level of every tree in each step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dtypes import INT32, INT64, Data
from oxfuse.ops.array import Array

# In the order in which TreeEnsemble numbers them.
MODES = (
    "BRANCH_LEQ",
    "BRANCH_LT",
    "BRANCH_GTE",
    "BRANCH_GT",
    "BRANCH_EQ",
    "BRANCH_NEQ",
    "BRANCH_MEMBER",
    "LEAF",
)
_UNEQUAL, _MEMBER, LEAF = map(MODES.index, ("BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"))
_COMPARISONS: list[Callable[[Array, Array], Array]] = [
    ops.less_equal,
    ops.less,
    ops.greater_equal,
    ops.greater,
    ops.equal,
    ops.not_equal,
]
# How the votes for a target combine, and the vote that changes nothing.
_AGGREGATES = {
    "AVERAGE": ("add", 0),
    "SUM": ("add", 0),
    "MIN": ("minimum", np.inf),
    "MAX": ("maximum", -np.inf),
}
AGGREGATES = tuple(_AGGREGATES)


@dataclass(frozen=True)
class Votes:
    """Each gives a weight to a target, for the samples that reach its leaf."""

    leaves: Data
    targets: Data
    weights: Data


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees, numbered together. Each field but `roots` has an entry for each node."""

    roots: Data
    modes: Data
    features: Data
    splits: Data
    children: Data
    """Pairs: where to go if the test fails, and if it holds."""
    missing_holds: Data
    members: Data | None = None
    """The set of each BRANCH_MEMBER node in turn, each ending with NaN."""

    def __post_init__(self) -> None:
        fields = (self.features, self.splits, self.children, self.missing_holds)
        if any(len(field) != len(self.modes) for field in fields):
            raise InvalidAttribute("the attributes that describe the nodes differ in length")
        if not ((self.modes >= 0) & (self.modes <= LEAF)).all():
            raise InvalidAttribute(f"a node's mode is one of {MODES}")
        _check_range(np.append(self.roots, self.children[self.modes != LEAF]), len(self.modes), "node")

    def scores(self, rows: Array, votes: Votes, targets: int, aggregate: str) -> Array:
        """For each row and target, the aggregate of the votes, in the order of the trees. No votes give 0."""
        if aggregate not in _AGGREGATES:
            raise InvalidAttribute(f"aggregate_function is one of {AGGREGATES}, not {aggregate!r}")
        _check_range(votes.targets, targets, "target")
        combine, neutral = _AGGREGATES[aggregate]
        depth, tree_of = self._levels()
        reached = tree_of[votes.leaves] >= 0
        votes = Votes(votes.leaves[reached], votes.targets[reached], votes.weights[reached])
        voters, slots, vote_slots = _ballots(tree_of, votes, targets)
        width = int(slots.max(initial=0)) + 1
        blank = np.full(len(self.modes) * width, neutral, votes.weights.dtype)
        table = ops.astype(
            ops.scatter(blank, votes.leaves * width + vote_slots, votes.weights, combine=combine), rows.dtype
        )
        leaves = ops.take(self._leaves(rows, depth), voters, axis=1)
        cast = ops.where(slots >= 0, ops.take(table, leaves * width + np.maximum(slots, 0)), neutral)
        if combine == "add":
            total = ops.sum(cast, -1)
            return total / len(self.roots) if aggregate == "AVERAGE" else total
        extreme = ops.min(cast, -1) if aggregate == "MIN" else ops.max(cast, -1)
        return ops.where(extreme == neutral, 0, extreme)

    def _levels(self) -> tuple[int, Data]:
        """The depth of the deepest tree, and the tree that reaches each leaf, or -1."""
        count = len(self.modes)
        trees, nodes, tree_of = np.arange(len(self.roots)), self.roots, np.full(count, -1, INT64)
        for depth in range(count + 1):
            done = self.modes[nodes] == LEAF
            owners = tree_of[nodes[done]]
            tree_of[nodes[done]] = trees[done]
            if ((tree_of[nodes[done]] != trees[done]) | ((owners >= 0) & (owners != trees[done]))).any():
                raise InvalidAttribute("two trees share a node")
            if done.all():
                return depth, tree_of
            trees, nodes = np.divmod(
                np.unique(trees[~done, None] * count + self.children[nodes[~done]]), count
            )
        raise InvalidAttribute("a tree's nodes form a cycle")

    def _leaves(self, rows: Array, depth: int) -> Array:
        """Where each row ends in each tree."""
        branches = self.modes != LEAF
        _check_range(self.features[branches], np.iinfo(INT32).max, "feature")
        needed = int(self.features[branches].max(initial=-1)) + 1
        ops.require(needed, "is at most", rows.shape[1], lambda: f"the trees read {needed} features")
        # A third child is for a missing value. A leaf leads to itself, so shallow trees wait for deep ones.
        if_missing = np.where(self.missing_holds | (self.modes == _UNEQUAL), *self.children.T[::-1])
        children = np.column_stack([self.children, if_missing])
        children = np.where(branches[:, None], children, np.arange(len(branches))[:, None])
        steps = ops.asarray(children.ravel(), INT32)
        features = ops.asarray(np.where(branches, self.features, 0), INT32)
        starts = ops.positions_along(rows.shape, 0) * rows.shape[1]
        holds = self._test(rows)
        nodes = ops.asarray(self.roots, INT32)
        for _ in range(depth):
            values = ops.take(rows, starts + ops.take(features, nodes))
            way = ops.where(ops.isnan(values), 2, ops.astype(holds(nodes, values), INT32))
            nodes = ops.take(steps, nodes * 3 + way)
        return ops.broadcast_to(nodes, (rows.shape[0], len(self.roots)))

    def _test(self, like: Array) -> Callable[[Array, Array], Array]:
        """A function that says whether the nodes' tests hold. It makes only the comparisons that occur."""
        splits, modes = ops.asarray(self.splits, like.dtype), ops.asarray(self.modes, "uint8")
        used = [mode for mode in np.unique(self.modes).tolist() if mode != LEAF]
        is_member = self._membership(like) if _MEMBER in used else None

        def holds(nodes: Array, values: Array) -> Array:
            split = ops.take(splits, nodes)
            tests = [
                is_member(nodes, values)
                if is_member and mode == _MEMBER
                else _COMPARISONS[mode](values, split)
                for mode in used
            ]
            result, *others = tests
            for mode, test in zip(used[1:], others):
                result = ops.where(ops.take(modes, nodes) == mode, test, result)
            return result

        return holds

    def _membership(self, like: Array) -> Callable[[Array, Array], Array]:
        owners = np.flatnonzero(self.modes == _MEMBER)
        members = np.array([]) if self.members is None else self.members
        sets = [each[:-1] for each in np.split(members, np.flatnonzero(np.isnan(members)) + 1)[:-1]]
        if len(sets) != len(owners):
            raise InvalidAttribute(f"{len(owners)} nodes test membership, but there are {len(sets)} sets")
        padded = np.full((len(sets), max(map(len, sets))), np.nan, members.dtype)
        for row, each in zip(padded, sets):
            row[: len(each)] = each
        set_of = np.zeros(len(self.modes), INT32)
        set_of[owners] = range(len(owners))
        table, numbers = ops.asarray(padded, like.dtype), ops.asarray(set_of)
        return lambda nodes, values: ops.any(table[numbers[nodes]] == values[..., None], -1)


def _check_range(numbers: Data, count: int, what: str) -> None:
    if (outside := numbers[(numbers < 0) | (numbers >= count)]).size:
        raise InvalidAttribute(f"there is no {what} {outside[0]}")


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
