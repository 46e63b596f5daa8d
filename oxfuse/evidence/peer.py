"""Runs ONNX Runtime, and puts the questions of `verify` to it."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from oxfuse.errors import BackendError, NotComparable, OxfuseError
from oxfuse.evidence.bisect import Culprit
from oxfuse.evidence.comparison import tensors_of
from oxfuse.evidence.grid import Grid, Row, Runner, Tensors
from oxfuse.evidence.invariance import Check
from oxfuse.evidence.peer_bisect import Distance, distance, first_distant_node
from oxfuse.evidence.peer_nodes import results_by_node
from oxfuse.evidence.settings import Settings
from oxfuse.evidence.source_nodes import Results, SourceModel
from oxfuse.formats.sources import json_text
from oxfuse.graph.model import Graph
from oxfuse.runtime.api import Source

NAME = "onnxruntime"
_WAYS = ((1, True), (2, True), (3, True), (1, False), (3, False))
# It cannot hand these to NumPy.
_FOREIGN_TYPES = re.compile(r"bfloat16|float[468]|int[24]\b")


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
        self.name = f"{NAME} {onnxruntime.__version__}"

    def results(self, model: SourceModel, feeds: Results) -> Iterator[Results]:
        """Those of each node, with its passes off."""

        def run(part: Any, given: Results) -> Results:
            session = self._session(part, 1, passes=False)
            names = [each.name for each in session.get_outputs() if not _FOREIGN_TYPES.search(each.type)]
            with _blamed():
                return dict(zip(names, session.run(names, dict(given)))) if names else {}

        return results_by_node(self._source, model, feeds, run)

    def report(
        self,
        grid: Grid,
        ours: Tensors,
        settings: Settings,
        seed: int,
        tolerance: float,
        decoding: Callable[[Runner], Check] | None,
    ) -> PeerReport:
        """`decoding` makes that check anew, since a runtime must decode on its own cache."""
        try:
            if decoding:
                check = decoding(self._runner(self._source, *_WAYS[0]))
                grid.pairs += check.pairs
                if check.doubt:
                    grid.note(f"decoding not checked: {check.doubt}")
            for threads, passes in _WAYS:
                grid.add(Row(NAME, threads, passes), partial(self._runner, self._source, threads, passes))
        except BackendError as error:
            rows = [Row(NAME, threads, passes) for threads, passes in _WAYS]
            return PeerReport(
                self.name, rows, [], [], tolerance, None, f"not checked: {NAME} failed: {error}"
            )
        theirs = grid.outputs[str(grid.settle().digest)]
        distances = [distance(key, array, theirs.get(key)) for key, array in ours.items()]
        parting, conclusion = self._conclusion(grid.feeds, settings, seed, tolerance)
        return PeerReport(self.name, grid.rows, grid.notes, distances, tolerance, parting, conclusion)

    def _conclusion(
        self, feeds: Mapping[str, Any], settings: Settings, seed: int, tolerance: float
    ) -> tuple[Culprit | None, str]:
        try:
            model = SourceModel(self._source, settings.options.get("limits"), settings.qdq)
            ours = model.our_results(feeds, lambda graph: settings.compile(graph).run(feeds, seed))
            found = first_distant_node(model, ours, self.results(model, feeds), tolerance)
        except OxfuseError as error:
            return None, f"the nodes are not checked: {error}"
        if found is None:
            return None, f"no node's result is further from ours than {tolerance:g}"
        node, far = found
        return node, f"the first node further from ours than {tolerance:g} is {node}: {far.summary}"

    def _session(self, model: Any, threads: int, passes: bool) -> Any:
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
            return self._runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def _runner(self, model: Any, threads: int, passes: bool) -> Runner:
        session = self._session(model, threads, passes)
        names = [output.name for output in session.get_outputs()]

        def run(feeds: Mapping[str, Any]) -> Tensors:
            with _blamed():
                return tensors_of(dict(zip(names, session.run(names, dict(feeds)))))

        return run
