"""What the `oxfuse` command does, as functions. docs/cli.md describes both."""

from importlib import import_module
from typing import TYPE_CHECKING

from oxfuse.numerics.mode import ieee_mode

if TYPE_CHECKING:
    from oxfuse.evidence.analysis import analyze
    from oxfuse.evidence.comparison import compare
    from oxfuse.evidence.conformance import conform
    from oxfuse.evidence.inputs import random_inputs
    from oxfuse.evidence.inspection import check, inspect
    from oxfuse.evidence.machine import backends, selftest
    from oxfuse.evidence.manifests import replay
    from oxfuse.evidence.measurement import measure
    from oxfuse.evidence.node_conformance import conform_nodes
    from oxfuse.evidence.runs import run
    from oxfuse.evidence.timing import bench
    from oxfuse.evidence.verification import verify
    from oxfuse.formats.tensors import read_tensors, write_tensors
else:
    # Each is imported on first use, so that one command does not wait for the others.
    _HOMES = {
        "analyze": "evidence.analysis",
        "compare": "evidence.comparison",
        "conform": "evidence.conformance",
        "random_inputs": "evidence.inputs",
        **dict.fromkeys(("check", "inspect"), "evidence.inspection"),
        **dict.fromkeys(("backends", "selftest"), "evidence.machine"),
        "replay": "evidence.manifests",
        "measure": "evidence.measurement",
        "conform_nodes": "evidence.node_conformance",
        "run": "evidence.runs",
        "bench": "evidence.timing",
        "verify": "evidence.verification",
        **dict.fromkeys(("read_tensors", "write_tensors"), "formats.tensors"),
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with ieee_mode():
            return getattr(import_module(f"oxfuse.{_HOMES[name]}"), name)

    def __dir__():
        return [*globals(), *__all__]


__all__ = [
    "analyze",
    "backends",
    "bench",
    "check",
    "compare",
    "conform",
    "conform_nodes",
    "inspect",
    "measure",
    "random_inputs",
    "read_tensors",
    "replay",
    "run",
    "selftest",
    "verify",
    "write_tensors",
]
