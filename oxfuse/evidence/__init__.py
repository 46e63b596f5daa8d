"""What the `oxfuse` command does, as functions. docs/cli.md describes both."""

from oxfuse.numerics.mode import ieee_mode

with ieee_mode():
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
