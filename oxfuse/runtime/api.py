"""`load`, `optimize` and `compile`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, cast
from weakref import WeakKeyDictionary

from oxfuse.backends.discovery import find_backend
from oxfuse.backends.protocol import Backend
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.errors import BackendError, InvalidAttribute, allocating
from oxfuse.formats.graphs import read_graph
from oxfuse.formats.sources import json_text, located
from oxfuse.graph import limits as limit
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph
from oxfuse.graph.partial_evaluation import Evaluator
from oxfuse.numerics.mode import ieee_mode
from oxfuse.onnx.files import ModelFile
from oxfuse.onnx.qdq import AS_WRITTEN, INTEGER, READINGS
from oxfuse.ops.recording import derived
from oxfuse.passes.manager import Optimized, pipeline, run_passes
from oxfuse.runtime.collector import collector_paused
from oxfuse.runtime.driver import Compiler
from oxfuse.runtime.model import Model

if TYPE_CHECKING:
    import onnx

Source: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto | Graph"

# How to read the ONNX model of each graph that is as it was read. A pass or a pickle loses it.
_READERS: WeakKeyDictionary[Graph, Callable[[Limits, Evaluator], Graph]] = WeakKeyDictionary()


def load(source: Source, *, limits: Limits | None = None, qdq: str = AS_WRITTEN) -> Graph:
    """The graph of an ONNX model or a JSON graph.

    `source` is a path, `hf://owner/repo/file`, bytes, an `onnx.ModelProto`, or PyTorch's `ExportedProgram` or
    `ONNXProgram`. With `qdq="integer"`, an ONNX model's products of dequantized bytes are exact integer ones:
    another graph, with its own bits.
    """
    return read(source, limits, fold_defaults=False, qdq=qdq)


@ieee_mode()
@allocating()
@collector_paused()
def read(
    source: Source | ModelFile,
    limits: Limits | None,
    fold_defaults: bool,
    merges: bool = False,
    qdq: str = AS_WRITTEN,
) -> Graph:
    """With `fold_defaults`, the graph as `compile` takes it: initializers are constants, not defaults."""
    if qdq not in READINGS:
        raise InvalidAttribute(f"qdq is {' or '.join(map(repr, READINGS))}, not {qdq!r}")
    opened = _open(source, limits)
    if isinstance(opened, Graph):
        if qdq != AS_WRITTEN:
            raise InvalidAttribute(f"qdq={qdq!r} is a way to read an ONNX model, and cannot change a graph")
        return opened
    opened.integer_products = qdq == INTEGER
    from oxfuse.onnx.importer import import_model

    reader = partial(import_model, opened, fold_defaults=fold_defaults, merges=merges)
    graph = reader(opened.limits, evaluate)
    _READERS[graph] = reader
    return graph


@ieee_mode()
@allocating()
@collector_paused()
def read_again(graph: Graph, evaluator: Evaluator) -> Graph:
    """The graph's ONNX model, in which only what `evaluator` computes is settled. Any other graph stays."""
    return _READERS[graph](graph.limits, evaluator) if graph in _READERS else graph


def _open(source: Source | ModelFile, limits: Limits | None) -> Graph | ModelFile:
    source = located(source)
    if isinstance(source, Graph):
        return source if limits is None else _limited(source, limit.or_default(limits))
    if (text := json_text(source)) is not None:
        return read_graph(text, limit.or_default(limits), evaluate)
    return ModelFile(source, limit.or_default(limits))


def _limited(graph: Graph, limits: Limits) -> Graph:
    limit.check_values(limits, len(graph.values))
    for value in graph.values:
        limit.check_tensor(limits, value.shape, value.dtype.itemsize)
    limited = derived(replace(graph, limits=limits), graph)
    if graph in _READERS:
        _READERS[limited] = _READERS[graph]
    return limited


@ieee_mode()
@allocating()
def optimize(source: Source, /, skip: Iterable[str] = ()) -> Optimized:
    """Run the passes (fold, layout, cse, dce) except those named in `skip`. None changes a bit."""
    return run_passes(load(source), pipeline(evaluate), skip)


def compile(
    source: Source,
    backend: str | Backend = "cpu",
    *,
    threads: int | None = None,
    optimize: bool = True,
    limits: Limits | None = None,
    strict: bool = False,
    picklable: bool = True,
    qdq: str = AS_WRITTEN,
    **options: Any,
) -> Model:
    """Compile a model once, for every size of its symbolic dimensions.

    A node that the backend does not support runs on the reference backend, with the same bits;
    `strict=True` makes that an error. `threads` defaults to the cores that this process may use.
    To be `picklable`, a model keeps its source, whose weights it shares with its plans.
    `qdq` is that of `load`. Other options go to the backend: `cpu` has `isa`.
    """
    compiler = make_compiler(backend, threads=threads, optimize=optimize, strict=strict, **options)
    with ieee_mode(), allocating(), collector_paused():
        opened = _open(source, limits)
        # The instruction set belongs to this machine.
        portable = {name: option for name, option in compiler.options.items() if name != "isa"}
        portable |= {"optimize": optimize, "limits": limits, "strict": strict, "qdq": qdq}
        recipe = partial(compile, cast(Source, opened), backend, **portable) if picklable else None
        return Model(read(opened, limits, fold_defaults=True, merges=optimize, qdq=qdq), compiler, recipe)


def make_compiler(
    backend: str | Backend,
    skip: Iterable[str] = (),
    /,
    *,
    threads: int | None = None,
    optimize: bool = True,
    strict: bool = False,
    **options: Any,
) -> Compiler:
    """From the options of `compile`."""
    chosen = find_backend(backend)
    if threads is not None:
        if isinstance(threads, bool) or not isinstance(threads, int) or threads < 1:
            raise BackendError(f"threads must be a whole number from 1, not {threads!r}")
        options["threads"] = threads
    return Compiler(chosen, options, strict, optimize, tuple(skip))


@allocating()
def compile_without(
    skip: Iterable[str], graph: Graph, backend: str | Backend, limits: Limits | None = None, **options: Any
) -> Model:
    """`compile` with some passes left out. The model cannot be pickled."""
    options.pop("picklable", None)
    return Model(read(graph, limits, fold_defaults=True), make_compiler(backend, skip, **options), None)
