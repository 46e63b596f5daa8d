"""Session and run options. Those that only tune ONNX Runtime are kept and have no effect."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from oxfuse.backends.cancellation import Cancellation
from oxfuse.compat.exceptions import refusal, translated
from oxfuse.compat.values import OrtValue
from oxfuse.errors import InvalidAttribute


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


_REFUSED_ENTRIES = {
    ("session.set_denormal_as_zero", "1"): "subnormal numbers are never flushed",
    ("session.load_model_format", "ORT"): "only ONNX models are read",
    ("ep.context_enable", "1"): "no compiled model is written",
}


@dataclass(slots=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if why := _REFUSED_ENTRIES.get((key, value)):
            raise refusal(key, why)
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Use `value` in place of the model's initializer of this name."""
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        self._initializers.update(zip(names, values, strict=True))

    def has_providers(self) -> bool:
        return False

    def add_external_initializers_from_files_in_memory(self, *files: object) -> None:
        raise refusal("add_external_initializers_from_files_in_memory", "use `add_external_initializers`")

    def register_custom_ops_library(self, path: str) -> None:
        raise refusal("register_custom_ops_library", f"`{path}` is built for ONNX Runtime")

    def _check(self) -> None:
        if self.optimized_model_filepath:
            raise refusal("optimized_model_filepath", "the optimized graph is not an ONNX model")


@dataclass(slots=True, eq=False)
class RunOptions:
    """Setting `terminate`, from any thread, stops the runs that have these options."""

    _cancellation: Cancellation = field(default_factory=Cancellation, init=False, repr=False)
    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)
        if name == "terminate":
            self._cancellation.requested = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> None:
        raise refusal("add_active_adapter", "feed the adapter's weights as inputs")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise translated(InvalidAttribute(f"there is no configuration entry `{key}`"), RuntimeError)
    return entries[key]
