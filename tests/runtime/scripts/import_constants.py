"""Compiles and imports every module in the given mode, and prints the floats that each holds."""

import importlib
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import CodeType

import numpy as np
import onnx  # noqa: F401 (its cached bytecode is not under test)

import oxfuse
from oxfuse._kernels import processor


def floats(item):
    if isinstance(item, float | np.floating | np.ndarray):
        return [np.asarray(item).tobytes().hex()] if np.asarray(item).dtype.kind == "f" else []
    if isinstance(item, CodeType):
        return floats(item.co_consts)
    if isinstance(item, dict):
        return floats(list(item.values()))
    return [found for each in item for found in floats(each)] if isinstance(item, list | tuple) else []


root = Path(oxfuse.__file__).parent
names = [".".join(path.relative_to(root.parent).with_suffix("").parts) for path in root.rglob("*.py")]
names = sorted(name.removesuffix(".__init__") for name in names if "__main__" not in name)
# The lowest layers come first, so that no higher package's guard covers for a missing one.
names.sort(key=lambda name: (not name.startswith("oxfuse.numerics"), not name.startswith("oxfuse.ops")))

# As onnx. These are slow to compile, and give us no constant.
for name in (
    *("torch._dynamo.backends.common", "functorch.compile", "distributed", "hypothesis.strategies"),
    *("jinja2.sandbox", "click", "rich.console", "rich.table", "cuda.bindings.driver", "cuda.bindings.nvrtc"),
):
    with suppress(ModuleNotFoundError):
        importlib.import_module(name)

sys.dont_write_bytecode = False
with tempfile.TemporaryDirectory() as sys.pycache_prefix:
    processor.restore_mode(int(sys.argv[1]))
    for name in names:
        if name == "oxfuse" or name.startswith(("oxfuse._kernels", "oxfuse.compat.site")):
            continue
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError:
            continue  # It needs an optional dependency.
        code = module.__loader__.get_code(name)  # What the import cached.
        print(name, *floats([code, [x for key, x in vars(module).items() if not key.startswith("__")]]))
