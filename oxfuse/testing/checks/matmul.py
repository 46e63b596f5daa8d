"""Matrix products: one chain for each output, whatever the tiles and blocks (rule 2)."""

import itertools
from collections.abc import Iterator
from functools import partial
from math import inf, nan

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, Data
from oxfuse.numerics.reductions import CHUNK
from oxfuse.ops.array import Array
from oxfuse.ops.nn import gelu, layer_norm, relu
from oxfuse.testing.case import Case, by_hand, case, each_case
from oxfuse.testing.data import Sampler, float32

_ROWS = (*range(1, 14), 23, 24, 25)
_COLUMNS = (1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129)


@each_case
def check_matmul_transpose_and_reshape_by_hand() -> Iterator[Case]:
    def function(x: Array) -> list[Array]:
        product = x @ float32([[1, 0], [2, -1], [10, 100]])
        return [product, product.mT, ops.reshape(product.mT, 4)]

    product = float32([[35, 298], [74, 595]])
    yield by_hand(
        function, [float32([[1, 2, 3], [4, 5, 6]])], product, product.T, float32([35, 74, 298, 595])
    )


def _both_ways(a: Data, b: Data, product: Data) -> Iterator[Case]:
    """A backend packs a constant operand when it compiles, and any other as it runs."""
    yield by_hand(ops.matmul, [a, b], product)
    yield by_hand(lambda a: a @ b, [a], product)


@each_case
def check_a_product_is_one_chain_of_fused_steps() -> Iterator[Case]:
    x, rest = 1 + 2**-12, -(1 + 2**-11)
    # The square keeps its last bit only if it comes second and is fused.
    a, b = float32([[1, x], [x, 1]]), float32([[rest, x], [x, rest]])
    yield from _both_ways(a, b, float32([[2**-24, -(2**-11) + -(2**-23)], [-(2**-11) + -(2**-23), 0]]))
    # Each 1 is lost on 2**24, unless a block adds several up first.
    column = float32([[2**24]] + [[1]] * 1100)
    yield from _both_ways(np.ones((1, 1101), FLOAT32), column, float32([[2**24]]))


@each_case
def check_a_zero_product_is_positive() -> Iterator[Case]:
    for dtype, rows, columns in itertools.product((FLOAT32, FLOAT64), (1, 13), (1, 33)):
        # Every step underflows to -0.
        tiny, zeros = np.finfo(dtype).smallest_normal, np.zeros((rows, columns), dtype)
        a, b = np.full((rows, 3), -tiny), np.full((3, columns), tiny)
        yield from _both_ways(a, b, zeros)
        # An epilogue must start from the +0.
        yield by_hand(lambda a, b: 1 / (a @ b + -0.0), [a, b], zeros + inf)


@each_case
def check_a_product_skips_no_term() -> Iterator[Case]:
    a, b = float32([[0, 1], [inf, 1], [1, 1]]), float32([[inf, 0, 1, inf], [1, 1, nan, -inf]])
    yield from _both_ways(a, b, float32([[nan, 1, nan, nan], [inf, nan, nan, nan], [inf, 1, nan, nan]]))
    sample = Sampler()
    for dtype in (FLOAT32, FLOAT64, INT32, INT64):
        a, b = (sample(*shape, dtype=dtype, edges=0.3) for shape in [(14, 5), (5, 35)])
        yield case(lambda a, fed, b=b: [a @ fed, a @ b], [a, b])


@each_case
def check_tile_edges_with_constant_weights() -> Iterator[Case]:
    sample = Sampler()
    for dtype, depth in [(FLOAT32, 9), (FLOAT64, 2)]:
        weights = [sample(depth, columns, dtype=dtype) for columns in _COLUMNS]
        runs = [[sample(rows, depth, dtype=dtype)] for rows in _ROWS]
        yield case(lambda x, weights=weights: [x @ w for w in weights], *runs, shapes=[["m", depth]])


@each_case
def check_tile_edges_with_fed_operands() -> Iterator[Case]:
    sample = Sampler()
    sizes = zip(itertools.product(_ROWS, _COLUMNS), itertools.cycle((1, 2, 3, 4, 5, 8, 17)))
    runs = [[sample(m, k), sample(k, n), sample(n)] for (m, n), k in sizes]
    yield case(lambda a, b, bias: relu(a @ b + bias), *runs, shapes=[["m", "k"], ["k", "n"], ["n"]])


@each_case
def check_a_chain_continues_across_blocks() -> Iterator[Case]:
    sample = Sampler()
    for m, k, n in [(1, 513, 70), (13, 257, 33), (7, 1025, 17), (3, 2051, 1), (150, 20, 530)]:
        weights, bias = sample(k, n), sample(n)
        yield case(lambda a, b, w=weights, bias=bias: [a @ b, a @ w + bias], [sample(m, k), sample(k, n)])
    yield case(ops.matmul, [sample(7, 530, dtype=FLOAT64), sample(530, 9, dtype=FLOAT64)])


@each_case
def check_a_chain_ends_after_a_chunk() -> Iterator[Case]:
    # The ones of the first chunk are lost one by one; the two of the second arrive together.
    column = np.ones((CHUNK + 2, 1), FLOAT32)
    column[0] = 2**24
    yield by_hand(lambda x: x.mT @ np.ones_like(column), [column], float32([[2**24 + 2]]))
    sample = Sampler()
    weights = sample(3 * CHUNK + 5, 17)
    yield case(lambda x: x @ weights + 1, [sample(2, len(weights))])


@each_case
def check_products_of_batches_and_vectors() -> Iterator[Case]:
    sample = Sampler()
    lefts = [(6,), (5, 6), (1, 5, 6), (3, 5, 6), (2, 1, 5, 6), (2, 3, 1, 6)]
    rights = [(6,), (6, 18), (3, 6, 18), (2, 1, 6, 1)]
    for dtype in (FLOAT32, INT64):
        weights = [sample(*shape, dtype=dtype) for shape in rights]
        yield case(
            lambda *xs, weights=weights: [
                a @ b for a in xs[: len(lefts)] for b in (*xs[len(lefts) :], *weights)
            ],
            [sample(*shape, dtype=dtype) for shape in (*lefts, *rights)],
        )
    runs = [[sample(p, 5, 6), sample(q, 6, 18)] for p, q in [(3, 3), (1, 3), (3, 1), (1, 1), (0, 1), (1, 0)]]
    yield case(ops.matmul, *runs, shapes=[["p", 5, 6], ["q", 6, 18]])


@each_case
def check_products_of_views() -> Iterator[Case]:
    def views(x: Array) -> list[Array]:
        square = ops.window(x, 1, 2, 18)
        interleaved = ops.reshape(ops.permute_dims(ops.reshape(square, (18, 3, 6)), (1, 0, 2)), (18, 18))
        repeated = ops.broadcast_to(ops.window(square, 0, 4, 1), (18, 18))
        return [square, square.mT, ops.flip(square), ops.window(x, 1, 1, 18, 2), interleaved, repeated]

    sample = Sampler()
    weights = sample(18, 37)
    yield case(lambda x: [a @ b for a in views(x) for b in views(x)], [sample(18, 37)])
    yield case(lambda x: [y for w in views(ops.asarray(weights)) for y in (x @ w, w @ x)], [sample(18, 18)])


@each_case
def check_epilogues_of_products() -> Iterator[Case]:
    sample = Sampler()
    w, bias = [sample(35, 35) for _ in range(9)], sample(35)

    def function(x: Array, column: Array) -> list[Array]:
        kept, twice = x @ w[0], x @ w[1]
        return [
            *(kept, kept + bias),
            relu(twice) - twice.mT.mT * column,
            gelu(x @ w[2] + bias) @ w[3] + x,
            layer_norm(x @ w[4] + bias + x, bias, bias),
            (x @ w[5] + bias) + (x @ w[6] + bias),
            (x @ w[7]).mT * 0.3,
            ops.broadcast_to(column, (2, *column.shape)) < x @ w[8],
        ]

    runs = [[sample(2, rows, 35), sample(2, rows, 1)] for rows in (7, 1, 13)]
    yield case(function, *runs, shapes=[[2, "rows", 35], [2, "rows", 1]])


@each_case
def check_epilogues_that_a_tile_can_apply() -> Iterator[Case]:
    sample = Sampler()
    for dtype, depth, columns in [(FLOAT32, 3, 88), (FLOAT32, 515, 8), (FLOAT64, 2, 36)]:
        w, row = sample(10, depth, columns, dtype=dtype), sample(columns, dtype=dtype, edges=0.3)

        def function(x: Array, other: Array, w: Data = w, row: Data = row) -> list[Array]:
            spent = -other
            return [
                *(ops.maximum((x @ w[i]) * row, bound) for i, bound in enumerate((0.0, -0.0, -1.0, nan))),
                *(ops.minimum((x @ w[i]) * row, bound) for i, bound in enumerate((0.0, -0.0), 4)),
                ops.minimum(relu(other + (row + x @ w[6])), 6) * 0.3,
                gelu(x @ w[7] + row),
                (x @ w[8] + spent) @ w[9].T,
            ]

        runs = [[sample(m, n, dtype=dtype, edges=0.3 / n) for n in (depth, columns)] for m in (1, 2, 17)]
        yield case(function, *runs, shapes=[["m", depth], ["m", columns]])


@each_case
def check_a_product_of_bytes_never_saturates() -> Iterator[Case]:
    def function(a: Array, b: Array, weights: Data, row: Data) -> list[Array]:
        rights = b, ops.asarray(weights), ops.asarray(weights // 2)
        fed, full, small = (ops.emit("matmul_bytes", a, w) for w in rights)
        return [fed, ops.astype(full - row, FLOAT32) * 0.3, ops.asarray(row) - small]

    sample = Sampler()
    for m, k, n in [(1, 4, 1), (7, 36, 72), (14, 2056, 17), (49, 100, 104)]:
        a = sample.bits(m * k, np.dtype(np.uint8)).reshape(m, k)
        b = sample.bits(k * n, np.dtype(np.int8)).reshape(k, n)
        a[0], b[:, 0] = 255, -128
        yield case(partial(function, weights=b, row=sample(n, dtype=INT32, edges=0.3)), [a, b])


@each_case
def check_empty_products() -> Iterator[Case]:
    sample = Sampler()
    # The first run leaves something in every buffer.
    sizes = [(3, 4, 5), (3, 0, 5), (0, 4, 5), (3, 4, 0), (0, 0, 0)]
    runs = [[sample(m, k), sample(k, n)] for m, k, n in sizes]
    yield case(lambda a, b: a @ b + 2, *runs, shapes=[["m", "k"], ["k", "n"]])
    for m, k, n in sizes[1:]:
        yield from _both_ways(sample(m, k), sample(k, n), np.zeros((m, n), FLOAT32))
