"""One step of a function, and its gradients for the operands."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

from oxfuse import ops
from oxfuse.errors import UnsupportedOperator
from oxfuse.frontend.gradients.rules import RULES
from oxfuse.frontend.gradients.totals import Part, Total
from oxfuse.graph.builder import Builder
from oxfuse.graph.dtypes import FLOAT32, INEXACT, NARROW_FLOATS
from oxfuse.graph.model import Node, Value
from oxfuse.ops.array import Array

Gradients: TypeAlias = Sequence[Array | None]
"""For some values, in order. None is zero."""


class Entry(NamedTuple):
    """A primitive, or a composite with a custom VJP, whose last node is `node` of `builder`."""

    name: str
    operands: tuple[Value, ...]
    settings: Mapping[str, Any]
    results: tuple[Value, ...]
    node: Node
    builder: Builder

    def no_gradient(self, reason: str = "") -> UnsupportedOperator:
        advice = "`ox.stop_gradient` makes a value count as a constant"
        error = UnsupportedOperator(
            f"`{self.name}` has no gradient{reason}; {advice}", operators=(self.name,)
        )
        return self.node.origin.blame(error)


# rule(entry, gradients, wanted) has a part for each operand, given the gradient for each result.
JointRule: TypeAlias = Callable[[Entry, Gradients, Sequence[bool]], Sequence[Part | None]]

JOINT_RULES: dict[str, JointRule] = {}
"""For steps with several results, or whose operands' gradients share their work."""


def joint_rule(name: str) -> Callable[[JointRule], JointRule]:
    return lambda function: JOINT_RULES.setdefault(name, function)


def is_inexact(x: Value | Array) -> bool:
    """Whether it can have a gradient."""
    return x.dtype in INEXACT


def add_parts(entry: Entry, gradients: Gradients, totals: Sequence[Total | None]) -> None:
    """Add to the total of each operand that has one."""
    if entry.name not in RULES and entry.name not in JOINT_RULES:
        import_module("oxfuse.frontend.gradients.factorizations")  # Few programs need these rules.
    if entry.name in JOINT_RULES:
        parts = JOINT_RULES[entry.name](entry, gradients, [total is not None for total in totals])
    elif entry.name in RULES:
        given = [or_zeros(gradients[0], entry.results[0]), *map(Array, (*entry.results, *entry.operands))]
        arrays = [ops.astype(x, FLOAT32) if x.dtype in NARROW_FLOATS else x for x in given]
        rule = RULES[entry.name]
        parts = [rule(i, *arrays, **entry.settings) if total else None for i, total in enumerate(totals)]
    else:
        raise entry.no_gradient()
    for total, part in zip(totals, parts, strict=True):
        if total is not None and part is not None:
            total.add(part)


def for_operands(entry: Entry, gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
    """The gradients through this step alone."""
    totals = [Total(x) if want else None for x, want in zip(entry.operands, wanted, strict=True)]
    add_parts(entry, gradients, totals)
    return [total.result() if total else None for total in totals]


def or_zeros(g: Array | None, like: Value | Array) -> Array:
    return ops.zeros(like.shape, like.dtype) if g is None else g


def shaped_like(g: Array, like: Value | Array) -> Array:
    """For equal sizes that have other names."""
    return g if g.shape == like.shape else ops.reshape(g, like.shape)
