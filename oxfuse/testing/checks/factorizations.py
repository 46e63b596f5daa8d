"""Factorizations: real and complex, singular and not finite, alone and beside others in a batch."""

from collections.abc import Iterator

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT64
from oxfuse.ops.array import Array
from oxfuse.testing.case import Case, case, each_case
from oxfuse.testing.data import Sampler


def _eliminations(a: Array) -> list[Array]:
    square, sides = a[:, :, :3], a.mT
    return [
        *ops.emit_all("lu", a),
        *ops.emit_all("lu", sides),
        ops.emit("solve", square, sides),
        ops.emit("solve_triangular", square, sides, lower=False, unit=False),
        ops.emit("cholesky", ops.astype(square + 4 * ops.eye(3, dtype=FLOAT64), "float32")),
    ]


def _reflections(a: Array) -> list[Array]:
    return [
        *ops.emit_all("qr", a, columns=4),
        *ops.emit_all("svd", a, columns=4),
        *ops.emit_all("eigh", a[:, :, 1:], vectors=True),
        *ops.emit_all("schur", a[:, :, 1:], vectors=True),
    ]


@each_case
def check_factorizations_treat_each_matrix_alone() -> Iterator[Case]:
    sample = Sampler(0)
    for parts in (1, 2):
        a = sample(7, parts, 4, 3, dtype=FLOAT64)
        a[1], a[2], a[3] = 1, np.sign(a[2]), a[3] * 2.0**-1040
        a[4, :, :, 0], a[5, 0, 2, 1], a[6, -1, 3, 0] = -0.0, np.nan, np.inf
        for function in (_eliminations, _reflections):
            yield case(function, [a], [a[:0]], shapes=[["batch", parts, 4, 3]])
