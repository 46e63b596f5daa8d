"""Convolution, pooling and scatter: the primitives in which the order of a few terms shows."""

from collections.abc import Iterator

import numpy as np

from oxfuse import ops
from oxfuse.errors import IndexOutOfRange
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64
from oxfuse.ops.array import Array
from oxfuse.testing.case import Case, by_hand, case, each_case, record
from oxfuse.testing.data import Sampler, float32
from oxfuse.testing.expect import expect_error
from oxfuse.testing.target import Target

# Adding 1 to it changes nothing in float32.
_LARGE = 2.0**24


def _row(size: int, start: int = 0) -> dict[str, Shape]:
    return {"sizes": (size,), "starts": (start,), "strides": (1,), "dilations": (1,)}


@each_case
def check_a_convolution_goes_over_channels_inside_each_tap() -> Iterator[Case]:
    def function(x: Array, w: Array) -> Array:
        return ops.emit("convolve", x, w, groups=1, **_row(1))

    x = float32([[[_LARGE, -_LARGE], [1, 1]]])
    yield by_hand(function, [x, np.ones((2, 2, 1), x.dtype)], float32([[[2]]]))


@each_case
def check_padding_is_an_operand() -> Iterator[Case]:
    def function(x: Array, w: Array) -> list[Array]:
        pools = [ops.emit(op, x, window=(2,), **_row(2, -1)) for op in ("window_sum", "window_max")]
        return [ops.emit("convolve", x, w, groups=1, **_row(2, -1)), *pools]

    feeds = float32([[[-2], [-3]]]), float32([[[np.inf]], [[1]]])
    wanted = [np.nan, -np.inf], [-2, -5], [-2, -2]
    yield by_hand(function, feeds, *(float32(row).reshape(1, 2, 1) for row in wanted))


@each_case
def check_a_window_is_summed_in_order_in_its_own_type() -> Iterator[Case]:
    def function(x: Array) -> Array:
        return ops.emit("window_sum", x, window=(3,), **_row(2))

    yield by_hand(function, [float32([[[_LARGE], [1], [1], [_LARGE]]])], float32([[[_LARGE], [_LARGE + 2]]]))


@each_case
def check_windows_take_groups_strides_and_dilations() -> Iterator[Case]:
    def function(x: Array, w: Array) -> list[Array]:
        geometry = {"sizes": (4, 9), "starts": (-1, -2), "strides": (2, 1), "dilations": (1, 2)}
        pools = [ops.emit(op, x, window=(3, 2), **geometry) for op in ("window_sum", "window_max")]
        return [ops.emit("convolve", x, w, groups=18 // int(w.shape[2]), **geometry), *pools]

    normal = np.random.default_rng(0).standard_normal
    for dtype in ("float32", "float64"):
        for channels in (18, 6, 1):
            yield case(
                function, [normal((2, 7, 8, 18)).astype(dtype), normal((3, 2, channels, 18)).astype(dtype)]
            )


@each_case
def check_a_convolution_of_few_channels_at_any_size() -> Iterator[Case]:
    sample = Sampler()
    w, bias = sample(3, 5, 3, 24), sample(24)

    def function(x: Array) -> Array:
        sizes = tuple((size + 1) // 2 for size in x.shape[1:3])
        geometry = {"sizes": sizes, "starts": (-1, -2), "strides": (2, 2), "dilations": (1, 1)}
        return ops.maximum(ops.emit("convolve", x, ops.asarray(w), groups=1, **geometry) + bias, 0)

    runs = [[sample(2, height, width, 3)] for height, width in [(6, 15), (1, 1), (3, 4), (2, 0)]]
    yield case(function, *runs, shapes=[[2, "height", "width", 3]])


@each_case
def check_a_transposed_convolution_multiplies_the_zeros_between_its_inputs() -> Iterator[Case]:
    def function(x: Array, w: Array) -> Array:
        return ops.emit("convolve_transposed", x, w, groups=1, **_row(4) | {"strides": (2,)})

    x = float32([[[1], [10]]])
    yield by_hand(function, [x, float32([[[2]], [[3]]])], float32([[[2], [3], [20], [30]]]))
    yield by_hand(function, [x, float32([[[np.inf]], [[3]]])], float32([[[np.inf], [np.nan]] * 2]))


@each_case
def check_transposed_convolutions_with_constant_weights() -> Iterator[Case]:
    sample = Sampler()
    dense, grouped = sample(4, 3, 6, 5), sample(4, 3, 2, 9)

    def function(x: Array) -> list[Array]:
        geometry = {
            "sizes": (2 * x.shape[1] + 1, 11),
            "starts": (1, 2),
            "strides": (2, 3),
            "dilations": (1, 2),
        }
        return [
            ops.emit("convolve_transposed", x, ops.asarray(w), groups=6 // w.shape[2], **geometry)
            for w in (dense, grouped)
        ]

    yield case(function, *([sample(2, height, 4, 6)] for height in (1, 5)), shapes=[[2, "height", 4, 6]])


@each_case
def check_a_convolution_of_bytes_pads_with_its_zero_point() -> Iterator[Case]:
    def function(x: Array, w: Array, x_zero: Array, w_zero: Array) -> Array:
        geometry = {"pads": (1, 0, 2, 1), "strides": (2, 1), "dilations": (1, 2)}
        return ops.emit("convolve_bytes", x, w, x_zero, w_zero, groups=18 // int(w.shape[2]), **geometry)

    sample = Sampler()
    for image, kernel, channels, zeros in [
        ("uint8", "int8", 18, 6),
        ("int8", "uint8", 18, 1),
        ("uint8", "uint8", 6, 6),
    ]:
        x, w = sample.bits(2 * 6 * 5 * 18, np.dtype(image)), sample.bits(36 * channels, np.dtype(kernel))
        yield case(
            function, [x.reshape(2, 6, 5, 18), w.reshape(3, 2, channels, 6), np.array(x[7]), w[:zeros]]
        )


@each_case
def check_the_maximum_of_a_wide_window() -> Iterator[Case]:
    def function(x: Array) -> Array:
        geometry = {"sizes": (5, 4), "starts": (-6, -2), "strides": (2, 3), "dilations": (1, 2)}
        return ops.emit("window_max", x, window=(5, 6), **geometry)

    yield case(function, [Sampler()(2, 7, 9, 24, edges=0.1)])


def _scatters(x: Array, indices: Array, updates: Array) -> list[Array]:
    combiners = "copy", "add", "multiply", "maximum", "minimum"
    return [ops.emit("scatter", x, indices, updates, combine=combine) for combine in combiners]


@each_case
def check_a_scatter_applies_its_updates_in_order() -> Iterator[Case]:
    feeds = float32([7, _LARGE]), np.array([1, -1, 1]), float32([1, 1, -2])
    wanted = -2, _LARGE - 2, -2 * _LARGE, _LARGE, -2
    yield by_hand(_scatters, feeds, *(float32([7, last]) for last in wanted))


@each_case
def check_a_scatter_of_short_and_long_rows_meets_edge_values() -> Iterator[Case]:
    sample = Sampler()
    for dtype in (FLOAT32, FLOAT64, INT32, INT64):
        runs = [
            [
                sample(150, n, dtype=dtype, edges=0.7),
                sample.indices(150, 200),
                sample(200, n, dtype=dtype, edges=0.7),
            ]
            for n in (1, 3, 7, 8, 19, 70)
        ]
        yield case(_scatters, *runs, shapes=[[150, "n"], [200], [200, "n"]])


def check_a_scatter_refuses_an_index_out_of_range(target: Target) -> None:
    feeds = float32([0, 0]), np.array([0, 2]), float32([1, 1])
    model = target.compile(record(_scatters, feeds))
    with expect_error(IndexOutOfRange, index=2, size=2):
        model.run(feeds)
