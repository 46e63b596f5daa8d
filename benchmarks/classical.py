"""Tree ensembles and TF-IDF pipelines beside ONNX Runtime, on one thread.

python benchmarks/classical.py make [NAME ...]    # needs skl2onnx, onnxmltools, lightgbm and xgboost
python benchmarks/classical.py time [NAME ...]    # needs oxfuse and onnxruntime

The models are trained on seeded data, and exported into ~/.cache/oxfuse-zoo/classical.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import runtimes
from model_zoo import CACHE
from timing import in_turn, speedup

FEATURES = 30
WORDS = 20_000


def rows(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((count, FEATURES), np.float32)


def table(classes: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Rows with a noisy target, which is cut into classes if there are any."""
    x, rng = rows(4000, 0), np.random.default_rng(1)
    y = x @ rng.standard_normal(FEATURES) / 3 + np.sin(3 * x[:, 0]) * x[:, 1] + rng.standard_normal(len(x))
    return x, np.digitize(y, np.quantile(y, np.arange(1, classes) / classes)) if classes else y


def texts(lengths: list[int], seed: int) -> np.ndarray:
    """Sentences of made-up words, whose frequencies follow Zipf's law."""
    letters = np.random.default_rng(0)
    words = ["the", "of", "and", "to", "in"]
    words += ["".join(map(chr, letters.integers(97, 123, letters.integers(3, 10)))) for _ in range(WORDS - 5)]
    odds = 1 / np.arange(1, WORDS + 1)
    drawn = np.random.default_rng(seed).choice(words, sum(lengths), p=odds / odds.sum())
    parts = np.split(drawn, np.cumsum(lengths)[:-1])
    return np.array([" ".join(part).capitalize() + "." for part in parts], object)[:, None]


def from_sklearn(model: Any) -> onnx.ModelProto:
    from skl2onnx import to_onnx

    return to_onnx(model, rows(1, 0))


def sklearn_model(kind: str, classes: int, **settings: Any) -> onnx.ModelProto:
    from sklearn import ensemble

    return from_sklearn(getattr(ensemble, kind)(random_state=0, **settings).fit(*table(classes)))


def small_forest() -> onnx.ModelProto:
    """With names for its classes. At one row it measures little but the call."""
    from sklearn.ensemble import RandomForestClassifier

    x, y = table(3)
    names = np.array(["low", "middle", "high"])
    return from_sklearn(RandomForestClassifier(10, max_depth=5, random_state=0).fit(x, names[y]))


def one_deep_tree() -> onnx.ModelProto:
    from sklearn.ensemble import ExtraTreesRegressor

    forest = ExtraTreesRegressor(300, max_depth=2, random_state=0).fit(*table())
    forest.estimators_[0] = ExtraTreesRegressor(1, random_state=0).fit(*table()).estimators_[0]
    return from_sklearn(forest)


def boosted(library: str, kind: str, classes: int, **settings: Any) -> onnx.ModelProto:
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    model = getattr(__import__(library), kind)(random_state=0, n_jobs=1, **settings).fit(*table(classes))
    convert = getattr(onnxmltools, f"convert_{library}")
    return convert(model, initial_types=[("X", FloatTensorType([None, FEATURES]))])


def as_tree_ensemble(source: str) -> onnx.ModelProto:
    """A regressor in the operator of opset 5, which the exporters do not write yet."""
    model = onnx.load(path(source))
    (node,) = (node for node in model.graph.node if node.op_type == "TreeEnsembleRegressor")
    old = {each.name: np.array(onnx.helper.get_attribute_value(each)) for each in node.attribute}
    is_leaf = old["nodes_modes"] == b"LEAF"
    numbers = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    roots = np.unique(old["nodes_treeids"], return_index=True)[1]
    weights = np.zeros(is_leaf.sum(), np.float32)
    weights[numbers[roots[old["target_treeids"]] + old["target_nodeids"]]] = old["target_weights"]
    new = {
        "n_targets": 1,
        "tree_roots": numbers[roots].tolist(),
        "nodes_featureids": old["nodes_featureids"][~is_leaf].tolist(),
        "nodes_modes": onnx.numpy_helper.from_array(np.zeros((~is_leaf).sum(), np.uint8)),
        "nodes_splits": onnx.numpy_helper.from_array(np.float32(old["nodes_values"][~is_leaf])),
        "leaf_targetids": [0] * len(weights),
        "leaf_weights": onnx.numpy_helper.from_array(weights),
    }
    for way in ("true", "false"):
        children = (roots[old["nodes_treeids"]] + old[f"nodes_{way}nodeids"])[~is_leaf]
        new[f"nodes_{way}nodeids"] = numbers[children].tolist()
        new[f"nodes_{way}leafs"] = is_leaf[children].astype(int).tolist()
    node.CopyFrom(onnx.helper.make_node("TreeEnsemble", node.input, node.output, domain=node.domain, **new))
    next(each for each in model.opset_import if each.domain == node.domain).version = 5
    return model


def text_model(separators: list[str] | None = None, **settings: Any) -> onnx.ModelProto:
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    pipeline = make_pipeline(TfidfVectorizer(**settings), LogisticRegression(max_iter=20))
    pipeline.fit(texts([50] * 1000, 1)[:, 0], np.arange(1000) % 4)
    options = {TfidfVectorizer: {"locale": "C"} | ({"separators": separators} if separators else {})}
    return convert_sklearn(pipeline, initial_types=[("X", StringTensorType([None, 1]))], options=options)


MODELS: dict[str, Callable[[], onnx.ModelProto]] = {
    "forest-classifier": partial(sklearn_model, "RandomForestClassifier", 3),
    "forest-regressor": partial(sklearn_model, "RandomForestRegressor", 0, max_features=3),
    "boosting-classifier": partial(sklearn_model, "GradientBoostingClassifier", 2, max_features=5),
    "small-forest": small_forest,
    "one-deep-tree": one_deep_tree,
    "lightgbm-classifier": partial(boosted, "lightgbm", "LGBMClassifier", 5, verbose=-1),
    "lightgbm-regressor": partial(boosted, "lightgbm", "LGBMRegressor", 0, n_estimators=300, verbose=-1),
    "xgboost-classifier": partial(boosted, "xgboost", "XGBClassifier", 2),
    "xgboost-regressor": partial(boosted, "xgboost", "XGBRegressor", 0, n_estimators=200, max_depth=8),
    "tree-ensemble": partial(as_tree_ensemble, "lightgbm-regressor"),
    "tfidf-words": text_model,
    "tfidf-bigrams": partial(text_model, ngram_range=(1, 2), max_features=20_000, sublinear_tf=True),
    "tfidf-characters": partial(text_model, analyzer="char", ngram_range=(1, 3), max_features=5000),
    "tfidf-separators": partial(text_model, separators=[" ", r"\.", r"\?", ",", ";", ":", "!", r"\(", r"\)"]),
}


def path(name: str) -> Path:
    return CACHE / "classical" / f"{name}.onnx"


def workloads(name: str) -> Iterator[tuple[str, np.ndarray]]:
    if not name.startswith("tfidf"):
        yield from (("1 row", rows(1, 2)), ("10,000 rows", rows(10_000, 2)))
        return
    yield "1 text", texts([100], 2)
    yield "500 texts", texts([100] * 500, 2)
    yield "1 long, 499 short", texts([5000] + [10] * 499, 2)


def compare(name: str, rounds: int) -> None:
    runs, loads = {}, {}
    for runtime in ("oxfuse", "onnxruntime"):
        start = time.perf_counter()
        runs[runtime] = runtimes.RUNTIMES[runtime](str(path(name)), 1)
        loads[runtime] = [time.perf_counter() - start]
    report(name, "load", loads)
    for workload, x in workloads(name):
        report(name, workload, in_turn({key: partial(run, {"X": x}) for key, run in runs.items()}, rounds))


def report(name: str, workload: str, times: dict[str, list[float]]) -> None:
    ours, theirs = (statistics.median(each) * 1e3 for each in times.values())
    print(
        f"| {name} | {workload} | {ours:.3f} | {theirs:.3f} | {speedup(*times.values()):.2f}× |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["make", "time"])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_intermixed_args()
    if options.action == "make":
        for name in options.names or MODELS:
            path(name).parent.mkdir(parents=True, exist_ok=True)
            onnx.save(MODELS[name](), path(name))
        return
    for runtime in ("oxfuse", "onnxruntime"):  # Imports do not count as loading.
        runtimes.RUNTIMES[runtime](str(path("boosting-classifier")), 1)
    print("| Model | Workload | oxfuse, ms | ONNX Runtime, ms | Speed |\n|---|---|---|---|---|")
    for name in options.names or MODELS:
        compare(name, options.rounds)


if __name__ == "__main__":
    main()
