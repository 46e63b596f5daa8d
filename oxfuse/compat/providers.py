"""Execution providers, and the backend that stands for each."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from oxfuse.backends.discovery import find_backend
from oxfuse.errors import BackendError, InvalidAttribute

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]
# The options of each provider that a session has. The first one runs the model.
ProviderOptions: TypeAlias = dict[str, dict[str, str]]

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"


def get_all_providers() -> list[str]:
    return [CUDA_PROVIDER, CPU_PROVIDER]


def get_available_providers() -> list[str]:
    return [name for name in get_all_providers() if not _why_unavailable(name)]


def get_device() -> str:
    return "CPU" if _why_unavailable(CUDA_PROVIDER) else "GPU"


def choose_providers(
    providers: Providers | None, options: Sequence[Mapping[Any, Any]] | None
) -> ProviderOptions:
    """As in ONNX Runtime, one that is not available gives a warning, and the CPU is always among them."""
    listed = [providers] if isinstance(providers, str) else list(providers or ())
    if listed and options and len(options) != len(listed):
        raise InvalidAttribute("`providers` and `provider_options` must have the same length")
    chosen: ProviderOptions = {}
    for provider, apart in zip(listed, options or [{}] * len(listed)):
        name, own = _pair(provider)
        if not isinstance(apart, Mapping | None):
            raise InvalidAttribute(f"the options of `{name}` are a dict, not {apart!r}")
        if why := _why_unavailable(name):
            warnings.warn(f"the provider `{name}` is not available, and is left out: {why}", stacklevel=3)
        elif name not in chosen:
            chosen[name] = _cuda_options({**(apart or {}), **own}) if name == CUDA_PROVIDER else {}
    return chosen | {CPU_PROVIDER: {}}


def gpu_of(chosen: ProviderOptions) -> int | None:
    """The number of the GPU that runs the model, or None for the CPU."""
    return int(chosen[CUDA_PROVIDER]["device_id"]) if next(iter(chosen)) == CUDA_PROVIDER else None


def _pair(provider: object) -> tuple[str, Mapping[Any, Any]]:
    match provider:
        case str(name):
            return name, {}
        case (str(name), Mapping() as options):
            return name, options
    raise InvalidAttribute(f"a provider is a name or a (name, options) pair, not {provider!r}")


def _why_unavailable(name: str) -> str | None:
    if name == CUDA_PROVIDER:
        try:
            find_backend("cuda")
        except BackendError as error:
            return error.message
    return None if name in get_all_providers() else f"oxfuse has only {' and '.join(get_all_providers())}"


def _cuda_options(given: Mapping[Any, Any]) -> dict[str, str]:
    from oxfuse.backends.cuda.device import default_device

    options = {str(key): str(value) for key, value in given.items()}
    if not (number := options.setdefault("device_id", str(default_device()))).isdecimal():
        raise InvalidAttribute(f"`device_id` is a whole number from 0, not `{number}`")
    return options
