"""What ONNX Runtime keeps for the whole process: its providers, its seed and its logger."""

import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from oxfuse.compat.exceptions import refusal
from oxfuse.errors import InvalidAttribute

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]

CPU_PROVIDER = "CPUExecutionProvider"
# The release of ONNX Runtime whose interface this follows. Libraries compare it with their minimum.
INTERFACE_VERSION = "1.32.0"

seed = 0


def set_seed(value: int, /) -> None:
    """Key the random operators of every later run of every session."""
    global seed
    seed = operator.index(value) % 2**64


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return get_available_providers()


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return INTERFACE_VERSION


def get_build_info() -> str:
    return f"oxfuse, with the interface of ONNX Runtime {INTERFACE_VERSION}"


def set_default_logger_severity(severity: int, /) -> None:
    """Accepted: oxfuse writes no log."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Accepted: oxfuse writes no log."""


def disable_telemetry_events() -> None:
    """Accepted: oxfuse has no telemetry."""


def enable_telemetry_events() -> None:
    """Accepted: oxfuse has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Accepted: oxfuse needs none of these libraries."""


def check_providers(providers: Providers | None, options: Sequence[Mapping[Any, Any]] | None) -> None:
    """As in ONNX Runtime, a provider that is not available gives a warning, and the CPU takes its place."""
    listed = [providers] if isinstance(providers, str) else list(providers or ())
    if listed and options and len(options) != len(listed):
        raise InvalidAttribute("`providers` and `provider_options` must have the same length")
    for provider in listed:
        match provider:
            case str(name) | (str(name), Mapping()):
                if name != CPU_PROVIDER:
                    warnings.warn(f"the provider `{name}` is not available; using the CPU", stacklevel=3)
            case _:
                raise InvalidAttribute(f"a provider is a name or a (name, options) pair, not {provider!r}")


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise refusal(f"device_type={device_type}", "values live on the CPU")
