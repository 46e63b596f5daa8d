"""How far another runtime's results are from ours, and the first ONNX node at which they part."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from oxfuse.evidence.bisect import Culprit, portions, taking
from oxfuse.evidence.comparison import difference, tensors_of, type_of
from oxfuse.evidence.grid import Tensors
from oxfuse.graph.dtypes import FLOAT64, HOST, Data
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph
from oxfuse.numerics.mode import ieee_mode
from oxfuse.onnx.files import ModelFile, initializers
from oxfuse.onnx.messages import ValueInfoProto
from oxfuse.onnx.ordering import in_order, origin_of
from oxfuse.runtime.api import Source, read

if TYPE_CHECKING:
    import onnx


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
    source: Source,
    feeds: Mapping[str, Any],
    run_ours: Callable[[Graph], object],
    run_theirs: Callable[["onnx.ModelProto"], Tensors],
    tolerance: float,
    qdq: str,
) -> tuple[Culprit, Distance] | None:
    """Both runtimes return every node's results, a portion at a time."""
    file = ModelFile(source, Limits())
    proto = file.model.graph
    defined = {info.name for info in proto.input} | dict(initializers(proto)).keys()
    nodes = [proto.node[index] for index in in_order(proto.node, defined, ())]
    makers = {name: origin_of(node) for node in nodes for name in node.output if name}
    file.model = file.model.but(graph=proto.but(output=[ValueInfoProto(name=name) for name in makers]))
    graph = taking(read(cast(Source, file), None, fold_defaults=True, qdq=qdq), feeds)

    model = _own_copy(source)
    watched = [(name, value) for name, value in zip(makers, graph.results) if value.dtype != HOST]
    for portion in portions(graph, feeds, watched):
        ours = tensors_of(run_ours(portion))
        theirs = run_theirs(_returning(model, list(ours)))
        for name, array in ours.items():
            found = distance(name, array, theirs.get(name))
            if found.relative is None or found.relative > tolerance:
                return Culprit(*makers[name]), found
    return None


def _own_copy(source: Any) -> "onnx.ModelProto":
    import onnx

    if isinstance(source, str | os.PathLike):
        return onnx.load(source, "protobuf", load_external_data=False)
    return deepcopy(source) if isinstance(source, onnx.ModelProto) else onnx.load_from_string(bytes(source))


def _returning(model: "onnx.ModelProto", names: Sequence[str]) -> "onnx.ModelProto":
    del model.graph.output[:]
    for name in names:
        model.graph.output.add(name=name)
    return model
