"""Imports the package's modules in the floating-point mode that the contract assumes.

Python reads a literal such as 0.1 in the thread's rounding mode, so the mode at the time of an import
would otherwise reach every coefficient, and stay in the cached bytecode.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

if find_spec("oxfuse._kernels.processor") is None:
    raise ImportError(
        f"oxfuse was imported from {Path(__file__).parent}, whose kernels are not compiled. In a checkout, "
        "run `pip install -e .`, or start Python in another folder to use the installed package."
    )

from oxfuse._kernels import processor


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        previous = processor.enter_ieee_mode()
        try:
            super().exec_module(module)
        finally:
            processor.restore_mode(previous)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith("oxfuse.") else None
        if spec is not None and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
        return spec


def guard_imports() -> None:
    """Other packages are not affected, and hooks that were there first still come first."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
