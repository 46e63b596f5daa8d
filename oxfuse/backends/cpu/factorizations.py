"""Chooses the kernel of a factorization."""

from oxfuse._kernels.elimination import CholeskyKernel, LuKernel, SolveKernel, TriangularKernel
from oxfuse._kernels.kernel import Kernel, Operand, Size
from oxfuse._kernels.matrices import MatrixKernel
from oxfuse._kernels.reflections import QrKernel
from oxfuse._kernels.spectra import EighKernel, SchurKernel, SvdKernel
from oxfuse.backends.cpu.addressing import Addressing
from oxfuse.graph.dtypes import FLOAT32
from oxfuse.graph.views import View
from oxfuse.plan.steps import Factorization

_KERNELS: dict[str, type[MatrixKernel]] = {
    "cholesky": CholeskyKernel,
    "eigh": EighKernel,
    "lu": LuKernel,
    "qr": QrKernel,
    "schur": SchurKernel,
    "solve": SolveKernel,
    "solve_triangular": TriangularKernel,
    "svd": SvdKernel,
}


def lower_factorization(step: Factorization, addressing: Addressing, isa: str) -> Kernel:
    def stack(view: View) -> tuple[Operand, Size, Size, bool]:
        batch, part, row, column = view.strides
        rows, columns = map(addressing.size, view.shape[2:])
        return addressing.operand(view, row, column, [batch, part]), rows, columns, view.shape[1] == 2

    (node,) = step.nodes
    return _KERNELS[node.op](
        isa,
        operands=list(map(stack, step.given)),
        results=list(map(stack, step.factors)),
        batch=addressing.size(step.given[0].shape[0]),
        is_float32=step.given[0].dtype == FLOAT32,
        # The others' attributes show in the shapes of their results.
        **(node.attributes if node.op == "solve_triangular" else {}),
    )
