"""oxfuse: a tensor-graph compiler and ONNX runtime that returns the same bits everywhere.

The names, which `_public.py` lists, are imported on first use, so that the command line starts at once.
"""

import importlib.util as _util
import typing as _typing
from importlib import import_module as _import_module

__version__ = "0.2.0"
__array_api_version__ = "2025.12"

if _util.find_spec("oxfuse._kernels.processor") is None:
    raise ImportError(
        f"oxfuse was imported from {__path__[0]}, whose kernels are not compiled. In a checkout, "
        "run `pip install -e .`, or start Python in another folder to use the installed package."
    )


def __array_namespace_info__() -> _typing.Any:
    """The devices, element types and capabilities, as the array API standard asks for them."""
    return _import_module("oxfuse.frontend.namespace").NamespaceInfo()


if _typing.TYPE_CHECKING:
    from oxfuse._public import *  # noqa: F403

    # mypy does not follow `__all__ += module.__all__`.
    from oxfuse.frontend.constants import *  # noqa: F403
    from oxfuse.frontend.functions import *  # noqa: F403
    from oxfuse.frontend.namespace import *  # noqa: F403
    from oxfuse.frontend.spellings import *  # noqa: F403
else:
    # `_public` imports every front end. A program that only runs a model finds its names here.
    _HOMES = {
        "backends.discovery": "available_backends installed_backends",
        "backends.protocol": "Backend hookimpl",
        "compat": "ExecutionMode GraphOptimizationLevel InferenceSession OrtValue RunOptions SessionOptions "
        "get_available_providers get_device set_default_logger_severity",
        "compat.installation": "install",
        "errors": "OxfuseError",
        "frontend.narrow": "bfloat16",
        "graph.limits": "Limits",
        "numerics.digests": "digest",
        "runtime.api": "compile load optimize",
    }

    def __getattr__(name):
        home = next((home for home, names in _HOMES.items() if name in names.split()), None)
        # `from oxfuse import ops` asks here first, also from the modules that `_public` needs.
        if home is None and name.isidentifier() and _util.find_spec(f"{__name__}.{name}"):
            return _import_module(f"{__name__}.{name}")
        if name == "__all__" or not name.startswith("_"):
            module = _import_module(f"{__name__}.{home or '_public'}")
            if home or name == "__all__" or name in module.__all__:
                globals()[name] = getattr(module, name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*globals(), *__getattr__("__all__")]
