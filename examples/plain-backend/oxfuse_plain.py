"""A small oxfuse backend: float32 products, Relu, basic arithmetic and transposes, in NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import oxfuse as ox

Array = NDArray[Any]

CHUNK = 16384  # A product's chain ends after this many terms.


def add_rounding_once(product: Array, total: Array) -> Array:
    """The float32 nearest to a float64 plus a float32.

    Their float64 sum may land on a float32 tie that the true sum misses. Making an inexact
    sum's last bit odd moves it off the tie, towards the true value.
    """
    rounded = product + total
    arrived = rounded - product
    lost = (product - (rounded - arrived)) + (total - arrived)
    nudge = (np.abs(lost) > 0) & (rounded.view(np.int64) & 1 == 0)
    np.nextafter(rounded, np.copysign(np.inf, lost), out=rounded, where=nudge)
    return np.asarray(rounded, np.float32)


def matmul(a: Array, b: Array) -> Array:
    """One chain of fused multiply-adds for each output and run. `a @ b` would add in another order."""
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    a, b = a.astype(np.float64), b.astype(np.float64)  # Their products are then exact.
    result = np.zeros(shape, np.float32)
    for start in range(0, a.shape[-1], CHUNK):
        chain = np.zeros(shape, np.float32)
        for k in range(start, min(start + CHUNK, a.shape[-1])):
            chain = add_rounding_once(a[..., :, k, None] * b[..., k, None, :], chain)
        result += chain  # Adding to +0 also turns a -0 into +0.
    return result


def maximum(a: Array, b: Array) -> Array:
    """Relu is `maximum(x, +0)`. Given both zeros, NumPy may return either; their sum is the right one."""
    return np.where((a == 0) & (b == 0), a + b, np.maximum(a, b))


KERNELS: dict[str, Callable[..., Array]] = {
    "matmul": matmul,
    "maximum": maximum,
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "transpose": lambda x, perm: x.transpose(perm),
}


class Program:
    def __init__(self, graph: ox.Graph) -> None:
        self.graph = graph

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """oxfuse has checked the inputs, and will copy any result that is a view."""
        arrays: dict[object, Any] = {constant: constant.data for constant in self.graph.constants}
        arrays.update(zip(self.graph.arguments, inputs))
        for node in self.graph.nodes:
            arrays[node.output] = KERNELS[node.op](*(arrays[x] for x in node.inputs), **node.attributes)
        return [arrays[result] for result in self.graph.results]


class PlainBackend(ox.Backend):
    name = "plain"

    def supports(self, node: ox.Node) -> bool:
        return node.op in KERNELS and node.output.dtype == np.float32

    def compile(self, graph: ox.Graph, threads: int | None = None, **options: Any) -> Program:
        if options:
            raise ox.errors.BackendError(f"the plain backend has no option `{next(iter(options))}`")
        return Program(graph)


@ox.hookimpl
def oxfuse_backends() -> list[ox.Backend]:
    return [PlainBackend()]
