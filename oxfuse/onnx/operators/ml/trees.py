"""Tree ensembles: two ways to write a forest down."""

import inspect
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from oxfuse import ops
from oxfuse._kernels.lookup import Positions
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Data, DType
from oxfuse.graph.limits import check_tensor
from oxfuse.graph.primitives.trees import LEAF, NEUTRAL, Forest, Votes, check_range
from oxfuse.onnx.operators.ml.scores import (
    TRANSFORMS,
    feature_rows,
    label_of,
    listed,
    transformed,
    two_classes,
)
from oxfuse.onnx.operators.registry import Function, operator
from oxfuse.ops.array import Array

Integers = Sequence[int]
Floats = Sequence[float]

# Both are in the order in which TreeEnsemble numbers them.
_MODES = (
    "BRANCH_LEQ",
    "BRANCH_LT",
    "BRANCH_GTE",
    "BRANCH_GT",
    "BRANCH_EQ",
    "BRANCH_NEQ",
    "BRANCH_MEMBER",
    "LEAF",
)
_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "minimum", "MAX": "maximum"}


def _floats(plain: Floats, tensor: Data | None) -> Data:
    return ops.host_data(plain, FLOAT32) if tensor is None else tensor.ravel()


def _flags(given: Integers, count: int) -> Data:
    return np.array(given, BOOL) if len(given) else np.zeros(count, BOOL)


def _rows(x: Array) -> Array:
    return feature_rows(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)


def _scores(
    rows: Array, forest: Forest, leaves: Data, targets: Data, weights: Data, count: int, aggregate: str
) -> Array:
    """For each row and each of `count` targets, the aggregate of the votes. No votes give 0."""
    if aggregate not in _AGGREGATES:
        raise InvalidAttribute(f"aggregate_function is one of {list(_AGGREGATES)}, not {aggregate!r}")
    check_tensor(ops.recorder().builder.limits, (count,), rows.dtype.itemsize)
    check_range(targets, count, "target")
    combine, reached = _AGGREGATES[aggregate], forest.tree_of[leaves] >= 0
    pairs, pair_of = np.unique(leaves[reached] * count + targets[reached], return_inverse=True)
    merged = _merged(weights[reached], pair_of, len(pairs), combine)
    votes = Votes(pairs // max(count, 1), pairs % max(count, 1), ops.host_data(merged, rows.dtype))
    total = ops.emit("tree_votes", rows, forest=forest, votes=votes, targets=count, combine=combine)
    if combine != "add":
        return ops.where(total == NEUTRAL[combine], 0, total)
    return total / len(forest.roots) if aggregate == "AVERAGE" else total


def _merged(weights: Data, places: Data, count: int, combine: str) -> Data:
    """A leaf may vote for a target more than once. Those weights combine first, in order."""
    wide = ops.host_data(weights, FLOAT64 if weights.dtype == FLOAT64 else FLOAT32)
    merged = np.full(count, NEUTRAL[combine], wide.dtype)
    getattr(np, combine).at(merged, places, wide)
    if combine != "add":  # NumPy does not order the zeros.
        wins = (wide == 0) & (merged[places] == 0) & (np.signbit(wide) == (combine == "minimum"))
        merged[places[wins]] = wide[wins]
    return ops.host_data(merged, weights.dtype)


def _named_forest(
    dtype: DType,
    vote_trees: Integers,
    vote_nodes: Integers,
    *,
    nodes_treeids: Integers,
    nodes_nodeids: Integers,
    nodes_featureids: Integers,
    nodes_modes: Sequence[str],
    nodes_falsenodeids: Integers,
    nodes_truenodeids: Integers,
    nodes_values: Floats = (),
    nodes_values_as_tensor: Data | None = None,
    nodes_missing_value_tracks_true: Integers = (),
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Data | None = None,
) -> tuple[Forest, Data]:
    """A forest whose nodes are named by a tree's id and their own, and the number of each vote's leaf."""
    trees, nodes = np.asarray(nodes_treeids, INT64), np.asarray(nodes_nodeids, INT64)
    tree_ids, roots = np.unique(trees, return_index=True)
    node_ids = np.unique(nodes)
    tree_numbers, node_numbers = Positions(tree_ids), Positions(node_ids)

    def names(trees: Any, nodes: Any) -> Data:
        """One number for two ids. It is negative, or else no node's, if either is unknown."""
        if len(trees) != len(nodes):
            raise InvalidAttribute("the attributes that describe the nodes differ in length")
        first, second = tree_numbers.of(np.asarray(trees, INT64)), node_numbers.of(np.asarray(nodes, INT64))
        return np.asarray(first * (len(node_ids) + 1) + second)

    numbered = Positions(names(trees, nodes)).of
    mode_numbers = {mode: number for number, mode in enumerate(_MODES)}
    modes = np.fromiter(map(mode_numbers.get, nodes_modes, repeat(-1)), np.int8, len(nodes_modes))
    if (modes < 0).any():
        raise InvalidAttribute(f"a node's mode is one of {_MODES}")
    forest = Forest(
        roots=np.sort(roots),
        modes=modes,
        features=np.array(nodes_featureids, INT64),
        splits=ops.host_data(_floats(nodes_values, nodes_values_as_tensor), dtype),
        children=np.stack(
            [numbered(names(trees, ids)) for ids in (nodes_falsenodeids, nodes_truenodeids)], 1
        ),
        missing_holds=_flags(nodes_missing_value_tracks_true, len(modes)),
        members=np.empty(0, dtype),
    )
    leaves = numbered(names(vote_trees, vote_nodes))
    if (leaves < 0).any():
        raise InvalidAttribute("a weight belongs to a node that does not exist")
    return forest, leaves


def _with_node_attributes(function: Function) -> Function:
    """Spells out `**nodes` as the keywords of `_named_forest`, since a signature declares the attributes."""
    *own, _ = inspect.signature(function).parameters.values()
    _, _, _, *shared = inspect.signature(_named_forest).parameters.values()
    vars(function)["__signature__"] = inspect.Signature([*own, *shared])
    return function


@operator("ai.onnx.ml.TreeEnsembleRegressor")
@_with_node_attributes
def tree_ensemble_regressor(
    x: Array,
    *,
    n_targets: int,
    target_ids: Integers,
    target_nodeids: Integers,
    target_treeids: Integers,
    target_weights: Floats = (),
    target_weights_as_tensor: Data | None = None,
    aggregate_function: str = "SUM",
    base_values: Floats = (),
    base_values_as_tensor: Data | None = None,
    post_transform: str = "NONE",
    **nodes: Any,
) -> Array:
    rows, weights = _rows(x), _floats(target_weights, target_weights_as_tensor)
    forest, leaves = _named_forest(rows.dtype, target_treeids, target_nodeids, **nodes)
    scores = _scores(
        rows, forest, leaves, np.array(target_ids, INT64), weights, n_targets, aggregate_function
    )
    return transformed(_based(scores, _floats(base_values, base_values_as_tensor)), post_transform)


def _based(scores: Array, base: Data) -> Array:
    return ops.astype(scores + ops.asarray(base, scores.dtype) if base.size else scores, FLOAT32)


@operator("ai.onnx.ml.TreeEnsembleClassifier")
@_with_node_attributes
def tree_ensemble_classifier(
    x: Array,
    *,
    class_ids: Integers,
    class_nodeids: Integers,
    class_treeids: Integers,
    class_weights: Floats = (),
    class_weights_as_tensor: Data | None = None,
    classlabels_int64s: Integers = (),
    classlabels_strings: Sequence[str] = (),
    base_values: Floats = (),
    base_values_as_tensor: Data | None = None,
    post_transform: str = "NONE",
    **nodes: Any,
) -> list[Array]:
    labels = listed(classlabels_int64s, classlabels_strings, "classlabels")
    rows, classes = _rows(x), np.array(class_ids, INT64)
    forest, leaves = _named_forest(rows.dtype, class_treeids, class_nodeids, **nodes)
    weights, base = (
        _floats(class_weights, class_weights_as_tensor),
        _floats(base_values, base_values_as_tensor),
    )
    # With two labels, trees that vote for class 0 alone give the score of class 1.
    lone_score = len(labels) == 2 and not classes.any() and base.size < 2
    scores = _scores(rows, forest, leaves, classes, weights, 1 if lone_score else len(labels), "SUM")
    scores = _based(scores, base)
    if not lone_score:
        return [label_of(labels, ops.argmax(scores, 1)), transformed(scores, post_transform)]
    is_probability = bool((weights >= 0).all())
    chosen = scores > (0.5 if is_probability else 0)
    return [label_of(labels, chosen), two_classes(scores, post_transform, is_probability)]


@operator("ai.onnx.ml.TreeEnsemble", since=5)
def tree_ensemble(
    x: Array,
    *,
    leaf_targetids: Integers,
    leaf_weights: Data,
    nodes_falseleafs: Integers,
    nodes_falsenodeids: Integers,
    nodes_featureids: Integers,
    nodes_modes: Data,
    nodes_splits: Data,
    nodes_trueleafs: Integers,
    nodes_truenodeids: Integers,
    tree_roots: Integers,
    n_targets: int,
    aggregate_function: int = 1,
    membership_values: Data | None = None,
    nodes_hitrates: Data | None = None,
    nodes_missing_value_tracks_true: Integers = (),
    post_transform: int = 0,
) -> Array:
    children = np.column_stack([nodes_falsenodeids, nodes_truenodeids])
    are_leaves = np.column_stack([nodes_falseleafs, nodes_trueleafs]) != 0
    # Trees may share a leaf, so each mention of one becomes a node of its own.
    mentioned = children[are_leaves]
    branches, count = len(children), len(mentioned)
    children[are_leaves] = leaves = np.arange(count) + branches

    def with_leaves(values: Any, filler: int = 0) -> Data:
        """The leaves are numbered after the branches."""
        given = np.asarray(values)
        return np.concatenate([given, np.full((count, *given.shape[1:]), filler, given.dtype)])

    rows = _rows(x)
    forest = Forest(
        roots=np.array(tree_roots, INT64),
        modes=with_leaves(nodes_modes, LEAF).astype(INT64, casting="same_kind"),
        features=with_leaves(nodes_featureids),
        splits=ops.host_data(with_leaves(nodes_splits), rows.dtype),
        children=with_leaves(children),
        missing_holds=with_leaves(_flags(nodes_missing_value_tracks_true, branches)),
        members=ops.host_data(_floats((), membership_values), rows.dtype),
    )
    targets, aggregate = np.array(leaf_targetids, INT64)[mentioned], list(_AGGREGATES)[aggregate_function]
    scores = _scores(rows, forest, leaves, targets, leaf_weights[mentioned], n_targets, aggregate)
    return ops.astype(transformed(scores, list(TRANSFORMS)[post_transform]), x.dtype)
