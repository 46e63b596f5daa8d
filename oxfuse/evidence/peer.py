"""The same questions put to ONNX Runtime, and how far its results are from ours."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from oxfuse.errors import BackendError, NotComparable, OxfuseError
from oxfuse.evidence.comparison import difference, tensors_of, type_of
from oxfuse.evidence.culprits import Culprit, portions, taking
from oxfuse.evidence.grid import Grid, Row, Runner, Tensors
from oxfuse.evidence.settings import Settings
from oxfuse.formats.sources import json_text
from oxfuse.graph.dtypes import FLOAT64, FLOATS, HOST, Data
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph
from oxfuse.numerics.mode import ieee_mode
from oxfuse.runtime.api import Source, read

NAME = "onnxruntime"
_WAYS = ((1, True), (2, True), (3, True), (1, False), (3, False))


@dataclass(frozen=True)
class Distance:
    """`relative` is the largest difference over our largest magnitude, or None if there is none."""

    name: str
    summary: str
    relative: float | None


@dataclass(frozen=True)
class PeerReport:
    name: str
    table: list[Row]
    notes: list[str]
    distances: list[Distance]
    tolerance: float
    parting: Culprit | None
    """The first node whose result is further from ours than the tolerance."""
    conclusion: str


@ieee_mode()
def distance(name: str, ours: Data, theirs: Data | None) -> Distance:
    if theirs is None or type_of(ours) != type_of(theirs):
        return Distance(
            name, f"{name}: {type_of(ours)} against {theirs is not None and type_of(theirs)}", None
        )
    found = difference(name, ours, theirs)
    if not found.count or found.max_ulp is None:
        return Distance(name, str(found), None if found.count else 0.0)
    a, b = ours.astype(FLOAT64), theirs.astype(FLOAT64)
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return Distance(name, f"{found}; NaNs or infinities differ", None)
    largest, scale = float(np.abs(a - b)[finite].max()), float(np.abs(a[finite]).max())
    relative = largest / scale if scale else float(largest > 0)
    kind = "" if ours.dtype in FLOATS else " (integers)"
    return Distance(
        name, f"{found}; largest difference {largest:.3g}{kind}, relative {relative:.3g}", relative
    )


@contextmanager
def _blamed() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its classes share no base.
        raise BackendError(" ".join(str(error).split())) from None


class Peer:
    def __init__(self, name: str, source: Source) -> None:
        if name != NAME:
            raise BackendError(f"the only runtime to verify against is `{NAME}`, not `{name}`")
        if isinstance(source, Graph) or json_text(source) is not None:
            raise NotComparable("ONNX Runtime reads only ONNX models")
        try:
            import onnxruntime
        except ImportError:
            raise BackendError("ONNX Runtime is not installed: `pip install onnxruntime`") from None
        if onnxruntime.InferenceSession.__module__.startswith("oxfuse"):
            raise BackendError("`oxfuse.install()` has taken the place of ONNX Runtime in this process")
        self._runtime, self._source = onnxruntime, source
        self._path = Path(source) if isinstance(source, str | os.PathLike) else None

    def report(
        self, grid: Grid, ours: Tensors, settings: Settings, seed: int, tolerance: float
    ) -> PeerReport:
        name = f"{NAME} {self._runtime.__version__}"
        try:
            for threads, passes in _WAYS:
                grid.add(Row(NAME, threads, passes), partial(self._runner, self._source, threads, passes))
        except BackendError as error:
            rows = [Row(NAME, threads, passes) for threads, passes in _WAYS]
            return PeerReport(name, rows, [], [], tolerance, None, f"not checked: {NAME} failed: {error}")
        theirs = grid.outputs[str(grid.settle().digest)]
        distances = [distance(key, array, theirs.get(key)) for key, array in ours.items()]
        try:
            parting, far = self._first_parting(grid.feeds, settings, seed, tolerance)
            conclusion = f"no node's result is further from ours than {tolerance:g}"
            if far:
                conclusion = (
                    f"the first node further from ours than {tolerance:g} is {parting}: {far.summary}"
                )
        except OxfuseError as error:
            parting, conclusion = None, f"the nodes are not checked: {error}"
        return PeerReport(name, grid.rows, grid.notes, distances, tolerance, parting, conclusion)

    def _runner(self, model: Any, threads: int, passes: bool) -> Runner:
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        if not passes:
            options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if isinstance(model, str | os.PathLike):
            model = os.fspath(model)
        elif not isinstance(model, bytes):
            model = model.SerializeToString()
            if self._path:
                key = "session.model_external_initializers_file_folder_path"
                options.add_session_config_entry(key, str(self._path.absolute().parent))
        with _blamed():
            session = self._runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]

        def run(feeds: Mapping[str, Any]) -> Tensors:
            with _blamed():
                return tensors_of(dict(zip(names, session.run(names, dict(feeds)))))

        return run

    def _first_parting(
        self, feeds: Mapping[str, Any], settings: Settings, seed: int, tolerance: float
    ) -> tuple[Culprit | None, Distance | None]:
        """Both runtimes return every node's results, and neither rewrites the graph."""
        import onnx

        from oxfuse.onnx.files import ModelFile, initializers
        from oxfuse.onnx.ordering import in_order, origin_of

        def returning(model: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
            del model.graph.output[:]
            model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
            return model

        file = ModelFile(self._source, Limits())
        proto = file.model.graph
        defined = {info.name for info in proto.input} | dict(initializers(proto)).keys()
        nodes = [proto.node[index] for index in in_order(proto.node, defined, ())]
        makers = {name: origin_of(node) for node in nodes for name in node.output if name}
        file.model = returning(deepcopy(file.model), list(makers))
        graph = taking(read(cast(Source, file), None, fold_defaults=True), feeds)
        whole = onnx.load(self._path, "protobuf", load_external_data=False) if self._path else self._source
        model = onnx.ModelProto.FromString(whole) if isinstance(whole, bytes) else deepcopy(whole)
        assert isinstance(model, onnx.ModelProto)

        plain = replace(settings, options={**settings.options, "threads": None})
        watched = [(name, value) for name, value in zip(makers, graph.results) if value.dtype != HOST]
        for portion in portions(graph, feeds, watched):
            ours = tensors_of(plain.compile(portion).run(feeds, seed))
            theirs = self._runner(returning(model, list(ours)), 1, passes=False)(feeds)
            for name, array in ours.items():
                found = distance(name, array, theirs.get(name))
                if found.relative is None or found.relative > tolerance:
                    return Culprit(*makers[name]), found
        return None, None
