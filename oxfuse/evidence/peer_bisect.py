"""How far another runtime's results are from ours, and the first ONNX node at which they part."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from oxfuse.evidence.bisect import Culprit
from oxfuse.evidence.comparison import difference, tensors_of, type_of
from oxfuse.evidence.source_nodes import Results, SourceModel
from oxfuse.graph.dtypes import FLOAT64, Data
from oxfuse.numerics.mode import ieee_mode


@dataclass(frozen=True)
class Distance:
    name: str
    summary: str
    relative: float | None
    """The largest difference over our largest magnitude. None where shapes, strings or NaNs differ."""


@ieee_mode()
def distance(name: str, ours: Data, theirs: Data | None) -> Distance:
    their_type = "nothing" if theirs is None else type_of(theirs)
    if theirs is None or their_type != type_of(ours):
        return Distance(name, f"{name}: {type_of(ours)} against {their_type}", None)
    found = difference(name, ours, theirs)
    if not found.count or found.max_ulp is None:
        return Distance(name, str(found), None if found.count else 0.0)
    a, b = ours.astype(FLOAT64), theirs.astype(FLOAT64)
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return Distance(name, f"{found}; NaNs or infinities differ", None)
    largest, scale = float(np.abs(a[finite] - b[finite]).max()), float(np.abs(a[finite]).max())
    relative = largest / scale if scale else float(largest > 0)
    return Distance(name, f"{found}; largest difference {largest:.3g}, relative {relative:.3g}", relative)


def first_distant_node(
    model: SourceModel, ours: Iterable[Results], theirs: Iterable[Results], tolerance: float
) -> tuple[Culprit, Distance] | None:
    for node, our_results, their_results in zip(model.nodes, ours, theirs):
        for name, array in tensors_of(their_results).items():
            if name in our_results:
                found = distance(name, our_results[name], array)
                if found.relative is None or found.relative > tolerance:
                    return node.culprit, found
    return None
