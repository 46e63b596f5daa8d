"""`InferenceSession`: a compiled model behind ONNX Runtime's methods."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any, cast

import numpy as np

from oxfuse.backends.cancellation import Cancelled, cancellable
from oxfuse.compat.descriptions import ModelMetadata, NodeArg, describe_input, describe_output, metadata
from oxfuse.compat.environment import in_background, next_seed
from oxfuse.compat.exceptions import Fail, translated
from oxfuse.compat.options import RunOptions, SessionOptions
from oxfuse.compat.profiling import Profiler
from oxfuse.compat.providers import ProviderOptions, Providers, choose_providers, gpu_of
from oxfuse.compat.values import IOBinding, OrtValue, moved
from oxfuse.errors import BackendError, InputType, InvalidModel, NoOutputs, OxfuseError, allocating
from oxfuse.graph.device_buffers import DeviceBuffer
from oxfuse.graph.limits import Limits
from oxfuse.graph.pickling import Versioned
from oxfuse.onnx.files import ModelFile, initializers
from oxfuse.onnx.messages import GraphProto
from oxfuse.onnx.qdq import AS_WRITTEN
from oxfuse.onnx.wire import tensor_of
from oxfuse.runtime.api import Source, compile
from oxfuse.runtime.collector import collector_paused
from oxfuse.runtime.model import run_donating

_DATA_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"
_QDQ_ENTRY = "oxfuse.qdq"


class InferenceSession(Versioned):
    """An ONNX model, given by path or as bytes, compiled for the backend of its first provider.

    Further keywords, such as `disabled_optimizers`, only tune ONNX Runtime and have no effect.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **tuning: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            problem = f"a session loads a path or bytes, not {type(path_or_bytes).__name__}"
            raise translated(InvalidModel(problem), TypeError)
        if not isinstance(sess_options, SessionOptions | None):
            problem = f"sess_options is a SessionOptions of oxfuse's, not {sess_options!r}"
            raise translated(BackendError(problem), TypeError)
        chosen = choose_providers(providers, provider_options)
        # Libraries read these attributes of ONNX Runtime's class, though they are private.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._providers, self._provider_options = list(chosen), chosen
        self._sess_options = options = sess_options or SessionOptions()
        options._check()
        try:
            self._load(gpu_of(chosen))
            self._profiler = Profiler(options.profile_file_prefix) if options.enable_profiling else None
        except OxfuseError as error:
            raise translated(error) from error.__cause__
        self._profiling_start_time_ns = self._profiler.start_time_ns if self._profiler else 0

    @allocating()
    @collector_paused()
    def _load(self, gpu: int | None) -> None:
        options = self._sess_options
        source = self._model_bytes if self._model_path is None else self._model_path
        folder = options._entries.get(_DATA_FOLDER_ENTRY)
        file = ModelFile(source, Limits(), Path(folder) if folder else None)
        graph = file.model.graph
        _override(graph, options)
        threads = int(options.intra_op_num_threads) if options.intra_op_num_threads > 0 else None
        target: dict[str, Any] = {} if gpu is None else {"backend": "cuda", "device": gpu}
        qdq = options._entries.get(_QDQ_ENTRY, AS_WRITTEN)
        self._compiled, self._gpu = compile(cast(Source, file), threads=threads, qdq=qdq, **target), gpu

        defaults = dict(initializers(graph))
        declared = [describe_input(info) for info in graph.input]
        names = {dim for arg in declared for dim in arg.shape}
        self._inputs_meta = [arg for arg in declared if arg.name not in defaults]
        self._overridable_initializers = [
            arg for arg in declared if arg.name in defaults and file.model.ir_version >= 4
        ]
        self._outputs_meta = [
            describe_output(info, spec, names) for info, spec in zip(graph.output, self._compiled.outputs)
        ]
        self._model_meta = metadata(file.model)
        self._strings = {arg.name for arg in declared if arg.type == "tensor(string)"}
        self._scalars = {
            info.name
            for info in graph.input
            if info.type.tensor_type.has("shape") and not info.type.tensor_type.shape.dim
        }

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs of these names, or all of them if there are none."""
        results = self._run(output_names, input_feed, run_options, next_seed(self._compiled))
        return results if self._gpu is None else [moved(result, None) for result in results]

    def _run(
        self,
        names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        options: RunOptions | None,
        seed: int,
        donated: Collection[str] = (),
    ) -> list[Any]:
        """The outputs, wherever the backend has left them. They may overwrite the `donated` feeds."""
        if not hasattr(input_feed, "items"):
            found = type(input_feed).__name__
            problem = f"input_feed maps each input's name to its value, and is no {found}"
            raise translated(InputType(problem, name="", expected="mapping", found=found), TypeError)
        try:
            feeds = {name: self._feed(name, feed) for name, feed in input_feed.items() if feed is not None}
            if options is None and self._profiler is None:
                outputs = run_donating(self._compiled, feeds, donated, seed)
            else:
                with self._watched(options):
                    outputs = run_donating(self._compiled, feeds, donated, seed)
            return [outputs[name] for name in names] if names else list(outputs)
        except OxfuseError as error:
            raise translated(error) from error.__cause__

    @contextmanager
    def _watched(self, options: RunOptions | None) -> Iterator[None]:
        """A run inside the block can be terminated, and is profiled."""
        if not isinstance(options, RunOptions | None):
            problem = f"run_options is a RunOptions of oxfuse's, not {options!r}"
            raise translated(BackendError(problem), TypeError)
        profiler = self._profiler
        try:
            with (
                cancellable(options._cancellation) if options else nullcontext(),
                profiler.recording() if profiler else nullcontext(),
            ):
                yield
        except Cancelled:
            raise BackendError("the run was stopped, since its `terminate` option is set") from None

    def _feed(self, name: str, feed: Any) -> Any:
        if isinstance(feed, OrtValue):
            feed = feed._data
            if isinstance(feed, DeviceBuffer):
                feed = moved(feed, None if name in self._scalars else self._gpu)
        if name in self._strings:
            feed = np.asarray(_as_text(np.asarray(feed, object)), object)
        # ONNX Runtime does not check the rank of a scalar, and callers have come to pass [x].
        return _unwrapped(feed) if name in self._scalars else feed

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(result) for result in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run in another thread, which then calls `callback(results, user_data, error_text)`."""
        # The seed is taken here, so that the order of the calls decides the random numbers.
        feeds, seed = dict(input_feed), next_seed(self._compiled)

        def work() -> None:
            try:
                results = [moved(x, None) for x in self._run(output_names, feeds, run_options, seed)]
                problem = ""
            except Exception as error:  # The callback is the caller's only way to learn of it.
                results, problem = [], str(error)
            callback(results, user_data, problem)

        in_background(work)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._outputs:
            raise translated(NoOutputs("no output is bound"), RuntimeError)
        names, seed = list(iobinding._outputs), next_seed(self._compiled)
        iobinding._store(self._run(names, iobinding._inputs, run_options, seed, iobinding._overwritten()))

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable_initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return deepcopy(self._model_meta)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> ProviderOptions:
        return deepcopy(self._provider_options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[Any, Any]] | None = None
    ) -> None:
        """Where that moves the model, it is loaded again."""
        chosen = choose_providers(providers, provider_options)
        if (gpu := gpu_of(chosen)) != self._gpu:
            try:
                self._load(gpu)
            except OxfuseError as error:
                raise translated(error) from error.__cause__
        self._providers, self._provider_options = list(chosen), chosen

    def disable_fallback(self) -> None:
        """Accepted: a run that fails is never tried again on another provider."""

    def enable_fallback(self) -> None:
        """Accepted: a run that fails is never tried again on another provider."""

    def end_profiling(self) -> str:
        """Write the trace of the runs so far. Gives the file's name, or "" if profiling is not on."""
        try:
            name = self._profiler.end() if self._profiler else ""
        except OxfuseError as error:
            raise translated(error, Fail) from None
        self._profiler = None
        return name

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns


def _override(graph: GraphProto, options: SessionOptions) -> None:
    """Put the sizes and initializers of the options into the graph."""
    for info in graph.input:
        for dim in info.type.tensor_type.shape.dim:
            denoted = options._sizes_by_denotation.get(dim.denotation.lower())
            size = options._sizes_by_name.get(dim.dim_param, denoted)
            if size is not None and dim.size is None:
                dim.dim_value = size
    graph.initializer = [
        tensor_of(value.numpy(), tensor.name) if (value := options._initializers.get(tensor.name)) else tensor
        for tensor in graph.initializer
    ]


_as_text = np.frompyfunc(
    lambda item: item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item), 1, 1
)


def _unwrapped(feed: Any) -> Any:
    """A tensor of one element, without its axes."""
    while isinstance(feed, list | tuple) and len(feed) == 1:
        (feed,) = feed
    return feed.reshape(()) if isinstance(feed, np.ndarray) and feed.size == 1 else feed
