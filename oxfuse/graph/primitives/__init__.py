"""The primitives and their type rules. docs/primitives.md says what each one computes.

A rule takes a `Require`, the operands and the attributes, and returns the type of each
result. Building and verifying run the same rule.
"""

from oxfuse.graph.primitives import (  # noqa: F401
    complex,
    contractions,
    control,
    elementwise,
    factorizations,
    movement,
    numerals,
    reductions,
    searching,
    sizes,
    strings,
    trees,
)
from oxfuse.graph.primitives.registry import (
    PRIMITIVES,
    Kind,
    broadcast_shapes,
    can_precompute,
    infer,
    kind_of,
    multiply_adds,
    shared_dtype,
    stays_on_host,
    with_size,
    work_of,
)
from oxfuse.graph.primitives.sizes import carrier

__all__ = [
    "PRIMITIVES",
    "Kind",
    "broadcast_shapes",
    "can_precompute",
    "carrier",
    "infer",
    "kind_of",
    "multiply_adds",
    "shared_dtype",
    "stays_on_host",
    "with_size",
    "work_of",
]
