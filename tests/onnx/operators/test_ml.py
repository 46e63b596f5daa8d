"""The domain ai.onnx.ml, with ONNX Runtime's conventions."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array

import oxfuse as ox
from oxfuse.errors import IndexOutOfRange, InvalidAttribute, ShapeRule
from oxfuse.graph.primitives.trees import LEAF, Forest

ML = "ai.onnx.ml."
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]
WORDS = np.array([["b", "q"], ["a", "b"]], object)


def forest(floats, prefix, targets, weights=lambda w: w):
    """Three trees of two branches and three leaves, with every mode between them."""
    modes = [("LEQ", "GT"), ("LT", "EQ"), ("GTE", "NEQ")]
    votes = [(tree, leaf, target) for tree in range(3) for leaf in (2, 3, 4) for target in targets(tree)]
    return {
        "nodes_treeids": np.repeat([0, 1, 2], 5).tolist(),
        "nodes_nodeids": [0, 1, 2, 3, 4] * 3,
        "nodes_modes": [mode for a, b in modes for mode in (f"BRANCH_{a}", f"BRANCH_{b}", *["LEAF"] * 3)],
        "nodes_featureids": [i % 3 for i in range(15)],
        "nodes_values": [0.0, 0.5, 0.0, 0.0, 0.0] * 3,
        "nodes_truenodeids": [1, 3, 0, 0, 0] * 3,
        "nodes_falsenodeids": [2, 4, 0, 0, 0] * 3,
        "nodes_missing_value_tracks_true": [i % 2 for i in range(15)],
        **{f"{prefix}_{name}": list(ids) for name, ids in zip(("treeids", "nodeids", "ids"), zip(*votes))},
        f"{prefix}_weights": weights(floats(len(votes))).tolist(),
    }


def machine(floats, count):
    pairs = count * (count - 1) // 2
    return {
        "classlabels_ints": list(range(5, 5 + count)),
        "vectors_per_class": [2] * count,
        "support_vectors": floats(6 * count).tolist(),
        "coefficients": floats(2 * count * (count - 1)).tolist(),
        "rho": floats(pairs).tolist(),
        "kernel_params": [0.5, 0.25, 3.0],
    }, {"prob_a": (floats(pairs) * 9).tolist(), "prob_b": floats(pairs).tolist()}


@pytest.fixture
def rows(floats):
    """Values that lie on the splits, beside them, or are missing."""
    x = np.round(floats(100, 3) * 2) / 2
    return np.where(floats(100, 3) > 0.7, np.nan, x)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_trees_aggregate_their_votes(like_onnxruntime, floats, rows, aggregate):
    trees = forest(floats, "target", lambda tree: range(tree, 3))
    settings = {"n_targets": 3, "aggregate_function": aggregate, "base_values": floats(3).tolist()}
    like_onnxruntime(ML + "TreeEnsembleRegressor", rows, **trees, **settings)


@pytest.mark.parametrize("post_transform", TRANSFORMS)
def test_the_scores_of_trees_are_transformed(like_onnxruntime, floats, rows, post_transform):
    trees = forest(floats, "class", lambda tree: [tree], abs)
    settings = {"classlabels_strings": ["a", "b", "c"], "post_transform": post_transform}
    like_onnxruntime(ML + "TreeEnsembleClassifier", rows, outputs=2, **trees, **settings)
    trees = forest(floats, "target", lambda _: [0], lambda w: abs(w) / 3)
    like_onnxruntime(ML + "TreeEnsembleRegressor", rows, n_targets=1, post_transform=post_transform, **trees)


@pytest.mark.parametrize("post_transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("base", [None, [-0.5]])
@pytest.mark.parametrize("weights", [np.positive, lambda w: abs(w) / 2], ids=["signed", "positive"])
def test_trees_classify_in_two(like_onnxruntime, floats, rows, weights, base, post_transform):
    trees = forest(floats, "class", lambda _: [0], weights)
    settings = {"classlabels_int64s": [0, 1], "base_values": base, "post_transform": post_transform}
    like_onnxruntime(ML + "TreeEnsembleClassifier", rows, outputs=2, **trees, **settings)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"nodes_truenodeids": [1, 0, 0, 0, 0] * 3}, InvalidAttribute, "cycle"),
        ({"nodes_truenodeids": [9] * 15}, InvalidAttribute, "no node"),
        ({"nodes_modes": ["BRANCH"] * 15}, InvalidAttribute, "mode"),
        ({"target_ids": [1] * 9}, InvalidAttribute, "no target 1"),
        ({"nodes_featureids": [3] * 15}, ShapeRule, "4 features"),
    ],
)
def test_a_broken_forest_is_refused(run, floats, rows, change, error, message):
    with pytest.raises(error, match=message):
        run(
            ML + "TreeEnsembleRegressor",
            rows,
            n_targets=1,
            **forest(floats, "target", lambda _: [0]) | change,
        )


def test_a_cycle_among_many_nodes_is_found_without_going_round_it():
    count = 100_000
    zeros, children = np.zeros(count, np.int64), np.arange(2 * count).reshape(count, 2) % count
    tangle = Forest(zeros[:1], zeros, zeros, zeros * 1.0, children, zeros > 0, np.zeros(0))
    with pytest.raises(InvalidAttribute, match="cycle"):
        _ = tangle.depth


def test_the_depth_of_branches_that_share_a_child_is_that_of_the_longest_way():
    zeros, children = np.zeros(5, np.int64), np.array([[3, 1], [2, 2], [3, 3], [0, 0], [4, 1]])
    modes = np.array([0, 0, 0, LEAF, 0])  # Nothing reaches the last node, which leads to itself.
    shared = Forest(zeros[:1], modes, zeros, zeros * 1.0, children, zeros > 0, np.zeros(0))
    assert (shared.depth, shared.tree_of.tolist()) == (3, [-1, -1, -1, 0, -1])


@pytest.mark.parametrize(("aggregate", "wanted"), [("SUM", 0.0), ("MIN", -0.0), ("MAX", 0.0)])
def test_the_votes_of_one_leaf_combine_first(run, rows, aggregate, wanted):
    # In float32 the 1 is lost, which a sum over the trees would keep.
    weights = (
        [2.0**30, 1.0, -(2.0**30)] if aggregate == "SUM" else [0.0, -0.0, 0.0, -0.0][aggregate == "MIN" :]
    )
    votes = {f"target_{name}": [0] * len(weights) for name in ("ids", "nodeids", "treeids")}
    names = "treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"
    leaf = {f"nodes_{name}": [0] for name in names} | {"nodes_modes": ["LEAF"], "nodes_values": [0.0]}
    settings = {"n_targets": 1, "aggregate_function": aggregate, "target_weights": weights}
    (found,) = run(ML + "TreeEnsembleRegressor", rows[:1], **leaf, **votes, **settings)
    assert found.tobytes() == np.float32(wanted).tobytes()


def test_a_forest_is_one_step_that_stores_nothing_for_each_tree(node, floats, rows):
    trees = forest(floats, "target", lambda _: [0])
    model = node(ML + "TreeEnsembleRegressor", [rows], n_targets=1, **trees).model
    assert [part.primitives for part in ox.compile(model).plan] == [("tree_votes",)]


def test_trees_may_share_leaves(like_onnxruntime, rows):
    stumps = {f"nodes_{way}leafs": [1, 1] for way in ("true", "false")}
    stumps |= {"nodes_truenodeids": [0, 1], "nodes_falsenodeids": [1, 0], "nodes_featureids": [0, 2]}
    stumps |= {"nodes_modes": from_array(np.uint8([0, 3])), "nodes_splits": from_array(np.float32([0, 0.5]))}
    leaves = {"leaf_targetids": [1, 0], "leaf_weights": from_array(np.float32([1, 10]))}
    like_onnxruntime(
        ML + "TreeEnsemble", rows, ml_opset=5, n_targets=2, tree_roots=[0, 1], **stumps, **leaves
    )


@pytest.mark.parametrize("post_transform", TRANSFORMS)
@pytest.mark.parametrize("count", [1, 3])
def test_linear_models(like_onnxruntime, floats, count, post_transform):
    x = floats(9, 3) / 9
    model = {"coefficients": floats(3 * count).tolist(), "intercepts": [0.5] * count}
    like_onnxruntime(ML + "LinearRegressor", x, targets=count, post_transform=post_transform, **model)
    if count > 1 or post_transform != "PROBIT":  # There ONNX Runtime misplaces its results.
        model |= {"classlabels_ints": [7, 8, 9][: max(count, 2)], "post_transform": post_transform}
        like_onnxruntime(ML + "LinearClassifier", x, outputs=2, **model)


@pytest.mark.parametrize("kernel_type", KERNELS)
@pytest.mark.parametrize("count", [2, 5])
def test_support_vectors_vote_and_give_probabilities(like_onnxruntime, floats, count, kernel_type):
    model, calibration = machine(floats, count)
    for extra in ({}, calibration, {"post_transform": "LOGISTIC"}):
        like_onnxruntime(
            ML + "SVMClassifier", floats(200, 3), outputs=2, kernel_type=kernel_type, **model, **extra
        )


@pytest.mark.parametrize("kernel_type", KERNELS)
@pytest.mark.parametrize("one_class", [0, 1])
def test_support_vectors_regress(like_onnxruntime, floats, kernel_type, one_class):
    model = {"support_vectors": floats(12).tolist(), "coefficients": floats(4).tolist(), "rho": [0.1]}
    settings = {"kernel_type": kernel_type, "kernel_params": [0.5, 0.25, 3.0], "one_class": one_class}
    like_onnxruntime(ML + "SVMRegressor", floats(20, 3), n_supports=4, **model, **settings)


@pytest.mark.parametrize(
    ("op", "settings"),
    [
        *[("Normalizer", {"norm": norm}) for norm in ("MAX", "L1", "L2")],
        ("Scaler", {"offset": [1.0, 2.0, 3.0], "scale": [0.1, 0.2, 0.3]}),
        ("Binarizer", {"threshold": 1.0}),
        ("Imputer", {"imputed_value_floats": [7.0, 8.0, 9.0]}),
        ("FeatureVectorizer", {"inputdimensions": [5]}),
        ("FeatureVectorizer", {"inputdimensions": [2]}),
        ("OneHotEncoder", {"cats_int64s": [2, -4, 1]}),
        ("LabelEncoder", {"keys_floats": [2.0, 0.0], "values_strings": ["two", "zero"]}),
        ("ZipMap", {"classlabels_strings": ["a", "b", "c"]}),
        ("ZipMap", {"classlabels_int64s": [1, 5, 9]}),
    ],
)
def test_features_are_prepared(like_onnxruntime, op, settings):
    like_onnxruntime(ML + op, np.float32([[1, -4, 2], [0, 0, 0], [-1, -2, -3]]), **settings)


def test_strings_are_encoded(like_onnxruntime, run):
    like_onnxruntime(ML + "CategoryMapper", WORDS, cats_strings=["b", "a"], cats_int64s=[4, 5])
    like_onnxruntime(ML + "CategoryMapper", [5, 6], cats_strings=["b", "a"], cats_int64s=[4, 5])
    like_onnxruntime(ML + "LabelEncoder", WORDS, ml_opset=1, classes_strings=["b", "a"])
    with pytest.raises(IndexOutOfRange):
        run(ML + "OneHotEncoder", WORDS, cats_strings=["a", "b"], zeros=0)


def test_maps_become_rows(like_onnxruntime):
    entries = {3: np.float32(1.5), 1: np.float32(-2)}
    like_onnxruntime(ML + "DictVectorizer", entries, int64_vocabulary=[1, 2, 3])
    for cast_to in ("TO_FLOAT", "TO_INT64", "TO_STRING"):
        like_onnxruntime(ML + "CastMap", entries, cast_to=cast_to)
        like_onnxruntime(ML + "CastMap", entries, cast_to=cast_to, map_form="SPARSE", max_map=5)


def test_the_composites_keep_their_bits(node, floats, rows):
    x, (svm, calibration) = floats(20, 3), machine(floats, 3)
    trees = forest(floats, "target", lambda tree: range(tree, 3), lambda w: abs(w) / 3) | {"n_targets": 3}
    calls = {
        **{
            name: (ML + "TreeEnsembleRegressor", [rows], trees | {"post_transform": name})
            for name in TRANSFORMS
        },
        **{
            name: (ML + "SVMClassifier", [x], svm | calibration | {"kernel_type": name, "outputs": 2})
            for name in KERNELS
        },
        **{name: (ML + "Normalizer", [x], {"norm": name}) for name in ("MAX", "L1", "L2")},
        "Scaler": (ML + "Scaler", [x], {"offset": [0.3], "scale": [0.7]}),
        "Linear": (ML + "LinearRegressor", [x], {"coefficients": [0.1, 0.2, 0.3], "intercepts": [0.4]}),
        **{
            name: (name, [abs(x)], {"opset": 29})
            for name in ("ReduceLogSum", "ReduceLogSumExp", "LogCumSumExp")
        },
        "mean": ("ScatterND", [x[:2], np.int64(x[:, :1] > 0), x], {"opset": 29, "reduction": "mean"}),
    }
    for op, inputs, settings in calls.values():
        node(op, inputs, **{"opset": 20} | settings).check_pinned()
