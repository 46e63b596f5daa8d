"""Tree ensembles: two ways to write a forest down."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Data
from oxfuse.onnx.operators.ml.forest import AGGREGATES, LEAF, MODES, Forest, Votes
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


def _floats(plain: Floats, tensor: Data | None) -> Data:
    return ops.host_data(plain, FLOAT32) if tensor is None else tensor.ravel()


def _rows(x: Array) -> Array:
    return feature_rows(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)


def _named_forest(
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
    numbers = {name: number for number, name in enumerate(zip(nodes_treeids, nodes_nodeids, strict=True))}

    def numbered(trees: Integers, nodes: Integers) -> Data:
        return np.array([numbers.get(name, -1) for name in zip(trees, nodes, strict=True)], INT64)

    mode_numbers = {mode: number for number, mode in enumerate(MODES)}
    forest = Forest(
        roots=np.sort(np.unique(nodes_treeids, return_index=True)[1]),
        modes=np.array([mode_numbers.get(mode, -1) for mode in nodes_modes], INT64),
        features=np.array(nodes_featureids, INT64),
        splits=_floats(nodes_values, nodes_values_as_tensor),
        children=np.stack(
            [numbered(nodes_treeids, ids) for ids in (nodes_falsenodeids, nodes_truenodeids)], 1
        ),
        missing_holds=np.array(nodes_missing_value_tracks_true or [0] * len(nodes_modes), BOOL),
    )
    leaves = numbered(vote_trees, vote_nodes)
    if (leaves < 0).any():
        raise InvalidAttribute("a weight belongs to a node that does not exist")
    return forest, leaves


def _with_node_attributes(function: Function) -> Function:
    """Spells out `**nodes` as the keywords of `_named_forest`, since a signature declares the attributes."""
    *own, _ = inspect.signature(function).parameters.values()
    _, _, *shared = inspect.signature(_named_forest).parameters.values()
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
    forest, leaves = _named_forest(target_treeids, target_nodeids, **nodes)
    votes = Votes(leaves, np.array(target_ids, INT64), _floats(target_weights, target_weights_as_tensor))
    scores = forest.scores(_rows(x), votes, n_targets, aggregate_function)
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
    forest, leaves = _named_forest(class_treeids, class_nodeids, **nodes)
    weights, base = (
        _floats(class_weights, class_weights_as_tensor),
        _floats(base_values, base_values_as_tensor),
    )
    # With two labels, trees that vote for class 0 alone give the score of class 1.
    lone_score = len(labels) == 2 and not any(class_ids) and base.size < 2
    votes = Votes(leaves, np.array(class_ids, INT64), weights)
    scores = _based(forest.scores(_rows(x), votes, 1 if lone_score else len(labels), "SUM"), base)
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

    forest = Forest(
        roots=np.array(tree_roots, INT64),
        modes=with_leaves(nodes_modes, LEAF),
        features=with_leaves(nodes_featureids),
        splits=with_leaves(nodes_splits),
        children=with_leaves(children),
        missing_holds=with_leaves(nodes_missing_value_tracks_true or [0] * branches).astype(BOOL),
        members=membership_values,
    )
    votes = Votes(leaves, np.array(leaf_targetids, INT64)[mentioned], leaf_weights[mentioned])
    scores = forest.scores(_rows(x), votes, n_targets, AGGREGATES[aggregate_function])
    return ops.astype(transformed(scores, list(TRANSFORMS)[post_transform]), x.dtype)
