"""What the factorization primitives compute, written with loops over simpler ones (rule 15).

Every backend but `cpu` runs these, and that one's kernels have the same bits. Users store digests, so no
operation here may be changed or reordered.

A step works on whole matrices under a mask, so that all iterations have the same shapes. A matrix that has
converged stays as it is while the rest of its batch goes on.
"""

from collections.abc import Callable, Sequence

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT64
from oxfuse.graph.model import Node
from oxfuse.ops.array import Array
from oxfuse.ops.matrices.definitions import elimination, reflections, schur, spectra
from oxfuse.ops.matrices.definitions.arithmetic import identity

_DEFINITIONS: dict[str, Callable[..., Sequence[Array]]] = {
    "cholesky": elimination.cholesky,
    "eigh": spectra.eigh,
    "lu": elimination.lu,
    "qr": reflections.qr,
    "schur": schur.schur,
    "solve": elimination.solve,
    "solve_triangular": elimination.solve_triangular,
    "svd": spectra.svd,
}


def expanded(node: Node) -> list[Array]:
    """The results of a factorization. It computes in float64, and neither reads nor gives a -0."""
    operands = [ops.astype(Array(x), FLOAT64) + 0 for x in node.inputs]
    if 0 not in operands[0].shape[2:]:
        results = _DEFINITIONS[node.op](*operands, **node.attributes)
    elif node.op == "lu":
        results = [operands[0], elimination.row_numbers(operands[0])]
    else:
        results = [identity(y.shape) for y in node.outputs]
    return [ops.reshape(ops.astype(y, like.dtype) + 0, like.shape) for y, like in zip(results, node.outputs)]
