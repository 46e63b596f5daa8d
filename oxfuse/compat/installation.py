"""Makes `import onnxruntime` resolve to this interface."""

import sys
from collections.abc import Callable, Mapping
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from oxfuse import compat
from oxfuse.compat import exceptions
from oxfuse.compat.environment import INTERFACE_VERSION
from oxfuse.compat.type_helper import TypeHelper

_NAME = "onnxruntime"
_EXTENSION = "onnxruntime_pybind11_state"
# It holds only a `.dist-info`, for libraries that ask `importlib.metadata` whether ONNX Runtime is installed.
_SITE = str(Path(__file__).with_name("site"))


def install() -> None:
    """From now on, `import onnxruntime` in this process gives oxfuse's version of its interface.

    Call it before importing a library: one that has imported ONNX Runtime already keeps it.
    """
    if getattr(sys.modules.get(_NAME), "InferenceSession", None) is compat.InferenceSession:
        return
    loaded = sys.modules.get(f"{_NAME}.capi.{_EXTENSION}")
    for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
        del sys.modules[name]

    # Where ONNX Runtime is installed, its Python tools (such as `quantization`) can still be imported.
    real = PathFinder.find_spec(_NAME)
    folders = list(real.submodule_search_locations or ()) if real and real.origin else []
    capi_folders = [str(Path(folder, "capi")) for folder in folders]

    interface = {name: getattr(compat, name) for name in compat.__all__}
    _add_module(_NAME, interface | {"__version__": INTERFACE_VERSION}, folders)
    _add_module(f"{_NAME}.capi", {}, capi_folders)
    native = interface | {each.__name__: each for each in exceptions.CLASSES}
    native["__getattr__"] = _quantizers(loaded, capi_folders)
    for name in (_EXTENSION, "_pybind_state", "onnxruntime_inference_collection"):
        _add_module(f"{_NAME}.capi.{name}", native, None)
    if not folders:
        _add_module(f"{_NAME}.transformers", {}, [])
        _add_module(f"{_NAME}.transformers.io_binding_helper", {"TypeHelper": TypeHelper}, None)
    if _SITE not in sys.path:
        sys.path.append(_SITE)


def _add_module(name: str, contents: Mapping[str, Any], folders: list[str] | None) -> None:
    spec = ModuleSpec(name, None, origin=compat.__file__)
    spec.submodule_search_locations = folders
    module = sys.modules[name] = module_from_spec(spec)
    vars(module).update(contents, __file__=compat.__file__)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def _quantizers(loaded: ModuleType | None, folders: list[str]) -> Callable[[str], Any]:
    """A module's `__getattr__` for the C++ half of ONNX Runtime's quantizers, which runs no model."""

    @cache
    def extension() -> ModuleType | None:
        # Under another package's name, since loading may enter it in `sys.modules`.
        spec = PathFinder.find_spec(f"{__name__}.{_EXTENSION}", folders)
        if spec is None or spec.loader is None:
            return None
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def find(name: str) -> Any:
        if name.startswith("quantize_") and (module := loaded or extension()):
            return getattr(module, name)
        raise AttributeError(f"oxfuse's version of `{_NAME}.capi` has no `{name}`")

    return find
