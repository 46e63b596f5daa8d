"""An ONNX model in, a Graph out."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial

from oxfuse.errors import DuplicateName, NoOutputs, OxfuseError, ShapeRule
from oxfuse.graph.dtypes import HOST, Data
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, Origin
from oxfuse.graph.partial_evaluation import Evaluator
from oxfuse.graph.rewrite import prune
from oxfuse.graph.spec import Spec
from oxfuse.onnx.catalog import Catalog, opsets_of
from oxfuse.onnx.files import ModelFile, initializers
from oxfuse.onnx.interface import FoldedSpec, boxed_output_spec, input_spec
from oxfuse.onnx.scopes import Reader
from oxfuse.ops.array import Array
from oxfuse.ops.recording import Recorder


def import_model(
    source: object, limits: Limits, evaluate: Evaluator, fold_defaults: bool = False, merges: bool = False
) -> Graph:
    """With `fold_defaults`, an input that has an initializer is a constant, and only a variant takes it.

    A reading that `merges` records each repeated computation once, which leaves less for every pass to do.
    """
    file = ModelFile(source, limits)
    _check_distinct((info.name for info in file.model.graph.input), "input")
    _check_distinct((name for name, _ in initializers(file.model.graph)), "initializer")
    declared = _inputs(file, separate=False)
    stored = declared.keys() & dict(initializers(file.model.graph))
    symbols = [dim for spec in declared.values() for dim in spec.shape if isinstance(dim, str)]
    shares_symbols = len(set(symbols)) < len(symbols)

    read, fed = partial(_read, file, evaluate, merges), () if fold_defaults else stored
    try:
        graph, recorder = read(fed, separate=False)
    except ShapeRule:
        if not shares_symbols:
            raise
        (graph, recorder), shares_symbols = read(fed, separate=True), False
    caches = frozenset(spec.name for spec, x in zip(graph.inputs, graph.arguments) if x in recorder.caches)
    if shares_symbols or recorder.specializing or caches or (fold_defaults and stored):
        variants = _Variants(file, read, declared, graph, shares_symbols, caches)
        return recorder.source_of(replace(graph, variants=variants))
    return graph


class _Variants:
    """Reads the model again, for feeds that its first graph cannot take."""

    def __init__(
        self,
        file: ModelFile,
        read: Callable[..., tuple[Graph, Recorder]],
        declared: dict[str, Spec],
        first: Graph,
        shares_symbols: bool,
        caches: frozenset[str],
    ) -> None:
        self._read = read
        self.shares_symbols, self.caches = shares_symbols, caches
        taken = {spec.name: spec for spec in first.inputs}
        self.inputs = tuple(
            taken.get(spec.name) or FoldedSpec(spec, partial(_default, file, name))
            for name, spec in declared.items()
        )

    def __call__(
        self, fed: Collection[str], separate: bool, generic: bool = False, in_place: bool = False, /
    ) -> Graph:
        separate = separate or not self.shares_symbols
        return self._read(fed, separate, generic, in_place)[0]


def _default(file: ModelFile, name: str) -> Data:
    return file.tensor(dict(initializers(file.model.graph))[name])


def _inputs(file: ModelFile, separate: bool) -> dict[str, Spec]:
    stored = dict(initializers(file.model.graph))
    specs = {}
    for info in file.model.graph.input:
        # Before IR version 4 every initializer had to be listed as an input, and none could be fed.
        if info.name not in stored or file.model.ir_version >= 4:
            rank = len(stored[info.name].dims) if info.name in stored else None
            try:
                specs[info.name] = input_spec(info, separate, rank)
            except OxfuseError as error:
                raise Origin(info.name).blame(error) from None
    return specs


def _read(
    file: ModelFile,
    evaluate: Evaluator,
    merges: bool,
    fed: Collection[str],
    separate: bool,
    generic: bool = False,
    in_place: bool = False,
) -> tuple[Graph, Recorder]:
    """The graph, and its recorder. Of the inputs with initializers, it takes those in `fed`."""
    proto = file.model.graph
    reader = Reader(file, Catalog(file.model, file.limits), opsets_of(file.model), generic, merges)
    stored = dict(initializers(proto))
    recorder = Recorder(file.limits, evaluate, generic)
    recorder.in_place, recorder.merges = in_place, merges
    inputs = {}
    for name, spec in _inputs(file, separate).items():
        with recorder.recording(Origin(spec.name)):
            if name not in stored:
                inputs[name] = Array(recorder.builder.input(spec))
            elif name in fed:
                with_default = Spec(spec.shape, spec.dtype, spec.name, file.tensor(stored[name]))
                inputs[name] = Array(recorder.builder.input(with_default))
    with recorder.recording(Origin()):
        results = [x.value for x in reader.graph(proto, inputs, {})]
    if not results:
        raise NoOutputs("the model has no outputs")

    # Shape arithmetic has done its work by now, and goes.
    graph = prune(recorder.builder.finish(results, [info.name for info in proto.output]))
    outputs = [boxed_output_spec(o) if s.dtype == HOST else s for s, o in zip(graph.outputs, proto.output)]
    return recorder.source_of(replace(graph, outputs=tuple(outputs))), recorder


def _check_distinct(names: Iterable[str], kind: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DuplicateName(f"the {kind} `{name}` is declared {count} times", name=name)
