"""Linear algebra, for traced functions and lazy tensors. docs/linalg.md defines the results."""

from oxfuse.frontend.vocabulary import public as _public
from oxfuse.ops import matrices as _matrices

__all__ = [
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "lu",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]

cholesky = _public(_matrices.cholesky, __name__)
cond = _public(_matrices.cond, __name__)
cross = _public(_matrices.cross, __name__)
det = _public(_matrices.det, __name__)
diagonal = _public(_matrices.diagonal, __name__)
eig = _public(_matrices.eig, __name__)
eigh = _public(_matrices.eigh, __name__)
eigvals = _public(_matrices.eigvals, __name__)
eigvalsh = _public(_matrices.eigvalsh, __name__)
inv = _public(_matrices.inv, __name__)
lstsq = _public(_matrices.lstsq, __name__)
lu = _public(_matrices.lu, __name__)
matmul = _public(_matrices.matmul, __name__)
matrix_norm = _public(_matrices.matrix_norm, __name__)
matrix_power = _public(_matrices.matrix_power, __name__)
matrix_rank = _public(_matrices.matrix_rank, __name__)
matrix_transpose = _public(_matrices.matrix_transpose, __name__)
multi_dot = _public(_matrices.multi_dot, __name__)
norm = _public(_matrices.norm, __name__)
outer = _public(_matrices.outer, __name__)
pinv = _public(_matrices.pinv, __name__)
qr = _public(_matrices.qr, __name__)
slogdet = _public(_matrices.slogdet, __name__)
solve = _public(_matrices.solve, __name__)
solve_triangular = _public(_matrices.solve_triangular, __name__)
svd = _public(_matrices.svd, __name__)
svdvals = _public(_matrices.svdvals, __name__)
tensordot = _public(_matrices.tensordot, __name__)
tensorinv = _public(_matrices.tensorinv, __name__)
tensorsolve = _public(_matrices.tensorsolve, __name__)
trace = _public(_matrices.trace, __name__)
vecdot = _public(_matrices.vecdot, __name__)
vector_norm = _public(_matrices.vector_norm, __name__)
