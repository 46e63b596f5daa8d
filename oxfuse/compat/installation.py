"""Makes `import onnxruntime` resolve to this interface."""

import sys
from collections.abc import Iterable, Mapping
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from oxfuse import compat
from oxfuse.compat import exceptions
from oxfuse.compat.environment import INTERFACE_VERSION

_NAME = "onnxruntime"
_NATIVE_MODULES = ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection")


def install() -> None:
    """From now on, `import onnxruntime` in this process gives oxfuse's version of its interface.

    Call it before importing a library: one that has imported ONNX Runtime already keeps it.
    """
    if getattr(sys.modules.get(_NAME), "InferenceSession", None) is compat.InferenceSession:
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
        del sys.modules[name]

    interface = {name: getattr(compat, name) for name in compat.__all__}
    # Where ONNX Runtime is installed, its Python tools (such as `quantization`) can still be imported.
    real = PathFinder.find_spec(_NAME)
    folders = list(real.submodule_search_locations or ()) if real else []
    _add_module(_NAME, interface | {"__version__": INTERFACE_VERSION}, folders)
    _add_module(f"{_NAME}.capi", {}, [])
    classes = {each.__name__: each for each in exceptions.CLASSES}
    for name in _NATIVE_MODULES:
        _add_module(f"{_NAME}.capi.{name}", interface | classes, None)
    if not any(isinstance(finder, _MetadataFinder) for finder in sys.meta_path):
        sys.meta_path.append(_MetadataFinder())


def _add_module(name: str, contents: Mapping[str, Any], folders: list[str] | None) -> None:
    spec = ModuleSpec(name, None, origin=compat.__file__)
    spec.submodule_search_locations = folders
    module = sys.modules[name] = module_from_spec(spec)
    vars(module).update(contents, __file__=compat.__file__)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


class _Distribution(metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        text = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {INTERFACE_VERSION}\n"
        return {"METADATA": text, "top_level.txt": _NAME}.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(compat.__file__).parent / path


class _MetadataFinder(metadata.DistributionFinder):
    """Answers the libraries that ask `importlib.metadata` whether ONNX Runtime is installed."""

    def find_spec(self, *arguments: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterable[metadata.Distribution]:
        return [_Distribution()] if getattr(context, "name", None) in (None, _NAME) else []
