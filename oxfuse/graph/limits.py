"""Bounds on what a graph may ask for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from oxfuse.errors import GraphLimit, InvalidAttribute, LimitExceeded, TensorLimit, WorkLimit

# Bytes, whatever the limits are. Offsets and strides below it fit in 64 bits.
ADDRESSABLE = 2**62


@dataclass(frozen=True)
class Limits:
    """The largest graph to accept. The defaults lie above any model that fits in memory.

    Static sizes are checked as the graph is built, and symbolic ones before each run.
    """

    max_values: int = 20_000_000
    """Values in the graph and its bodies after composites have expanded, and nodes after functions have."""
    max_rank: int = 32
    """Axes of one tensor."""
    max_elements: int = 2**38
    """Elements of one tensor."""
    max_bytes: int = 2**40
    """Bytes of one tensor."""
    max_macs: int = 2**56
    """Multiply-adds in the products of one run. A tap of a pool counts as one."""
    max_nesting: int = 32
    """Branches, loops and calls of functions inside each other, in an ONNX model."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int) or value < 0:
                raise InvalidAttribute(f"the limit {name} must be a whole number, not {value!r}")


def or_default(limits: Limits | None) -> Limits:
    """The limits that a caller gave, if any."""
    if not isinstance(limits, Limits | None):
        raise InvalidAttribute(f"limits are given as `ox.Limits(...)`, not as {limits!r}")
    return limits or Limits()


def _check(limits: Limits, limit: str, found: int, what: str, error: type[LimitExceeded]) -> None:
    allowed = getattr(limits, limit)
    if found > allowed:
        raise error(
            f"{what.format(found)} is over {limit} = {allowed}", limit=limit, allowed=allowed, found=found
        )


def check_values(limits: Limits, count: int) -> None:
    _check(limits, "max_values", count, "a graph of {} values", GraphLimit)


def check_nodes(limits: Limits, count: int) -> None:
    _check(limits, "max_values", count, "a graph of {} nodes or more", GraphLimit)


def check_nesting(limits: Limits, depth: int) -> None:
    _check(limits, "max_nesting", depth, "a nesting of {} levels or more", GraphLimit)


def check_rank(limits: Limits, rank: int) -> None:
    _check(limits, "max_rank", rank, "a tensor of {} axes", TensorLimit)


def check_macs(limits: Limits, count: int) -> None:
    _check(limits, "max_macs", count, "a run of {} multiply-adds", WorkLimit)


def check_tensor(limits: Limits, shape: Sequence[object], itemsize: int) -> None:
    """A symbolic tensor is checked for rank only."""
    check_rank(limits, len(shape))
    sizes = [size for size in shape if isinstance(size, int)]
    if len(sizes) == len(shape):
        _check(limits, "max_elements", math.prod(sizes), "a tensor of {} elements", TensorLimit)
        _check(limits, "max_bytes", math.prod(sizes) * itemsize, "a tensor of {} bytes", TensorLimit)
    # Strides are products of sizes, and must fit in 64 bits even where the tensor is empty.
    span = math.prod(size for size in sizes if size) * itemsize
    if span >= ADDRESSABLE:
        raise TensorLimit(
            f"a tensor of shape {list(shape)} cannot be addressed",
            limit="max_bytes",
            allowed=ADDRESSABLE,
            found=span,
        )
