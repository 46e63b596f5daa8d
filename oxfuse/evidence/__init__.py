"""What the `oxfuse` command does, as functions. docs/cli.md describes both."""

import typing as _typing
from importlib import import_module as _import_module

from oxfuse.numerics.mode import ieee_mode

with ieee_mode():
    from oxfuse.evidence.comparison import compare
    from oxfuse.evidence.inputs import random_inputs
    from oxfuse.evidence.manifests import replay
    from oxfuse.evidence.runs import run
    from oxfuse.formats.tensors import read_tensors, write_tensors

if _typing.TYPE_CHECKING:
    from oxfuse.evidence.inspection import check, inspect
    from oxfuse.evidence.machine import backends, selftest
    from oxfuse.evidence.timing import bench
    from oxfuse.evidence.verification import verify
else:
    # These are imported on first use, so that `run` starts sooner.
    _HOMES = {"check": "inspection", "inspect": "inspection", "backends": "machine", "selftest": "machine"}
    _HOMES |= {"bench": "timing", "verify": "verification"}

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with ieee_mode():
            return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "backends",
    "bench",
    "check",
    "compare",
    "inspect",
    "random_inputs",
    "read_tensors",
    "replay",
    "run",
    "selftest",
    "verify",
    "write_tensors",
]
