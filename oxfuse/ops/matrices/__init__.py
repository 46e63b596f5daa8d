"""The functions of `ox.linalg`: composites around the factorization primitives (rule 15).

Users store digests of their results, so no operation here may be changed or reordered.
"""

from oxfuse.numerics.mode import ieee_mode

with ieee_mode():
    from oxfuse.ops import matmul, matrix_transpose, tensordot, vecdot
    from oxfuse.ops.matrices.determinants import det, slogdet
    from oxfuse.ops.matrices.factors import cholesky, eigh, eigvalsh, lu, qr, svd, svdvals
    from oxfuse.ops.matrices.nonsymmetric import eig, eigvals
    from oxfuse.ops.matrices.norms import cond, matrix_norm, norm, vector_norm
    from oxfuse.ops.matrices.products import cross, diagonal, matrix_power, multi_dot, outer, trace
    from oxfuse.ops.matrices.systems import (
        inv,
        lstsq,
        matrix_rank,
        pinv,
        solve,
        solve_triangular,
        tensorinv,
        tensorsolve,
    )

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
