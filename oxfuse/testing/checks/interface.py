"""What a caller may rely on: feeds, errors, and who owns which array."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from oxfuse import ops
from oxfuse.errors import IndexOutOfRange, InputCount, InputShape, ShapeRule
from oxfuse.frontend.builder import GraphBuilder
from oxfuse.graph.dtypes import INT32, INT64, Data, frozen
from oxfuse.ops.array import Array
from oxfuse.ops.nn import relu
from oxfuse.testing.case import SETTINGS, Case, by_hand, case, each_case, record
from oxfuse.testing.data import Sampler, float32
from oxfuse.testing.expect import expect, expect_bits, expect_error
from oxfuse.testing.target import Target


@each_case
def check_a_scalar_input_works() -> Iterator[Case]:
    yield by_hand(lambda x: [relu(x), x * x], [float32(-3)], float32(0), float32(9))


@each_case
def check_constants_alone_run_with_no_inputs() -> Iterator[Case]:
    yield by_hand(lambda: relu(float32([4, -6])), [], float32([4, 0]))


@each_case
def check_an_output_may_be_any_value_any_number_of_times() -> Iterator[Case]:
    data, clamped = float32([3, -5, -0.0]), float32([3, 0, 0])

    def with_its_relu(x: Array) -> list[Array]:
        y = relu(x)
        return [y, x, y, -y, x]

    yield by_hand(lambda x: x, [data], data)
    yield by_hand(lambda: [ops.asarray(data)] * 2, [], data, data)
    yield by_hand(with_its_relu, [data], clamped, data, clamped, -clamped, data)
    yield by_hand(lambda: with_its_relu(ops.asarray(data)), [], clamped, data, clamped, -clamped, data)
    yield by_hand(lambda unused, x: relu(x), [clamped, data], clamped)


def _every_kind_of_output() -> Case:
    sample = Sampler()
    weights = sample(4, 4)

    def function(x: Array) -> list[Array]:
        w = ops.asarray(weights)
        y = x @ w
        views = [view for v in (x, w, y) for view in (ops.reshape(v, -1), v.mT, ops.window(v, 1, 1, 2))]
        return [x, w, y, y, x @ w, relu(y), relu(w), ops.broadcast_to(y, (2, 4, 4)), *views]

    return case(function, *([sample(4, 4)] for _ in range(3)))


def check_outputs_share_memory_with_nothing(target: Target) -> None:
    example = _every_kind_of_output()
    constants = [value.data for value in example.graph.constants if value.data is not None]
    for options in SETTINGS:
        model = target.compile(example.graph, **options)
        outputs = [output for feeds in example.runs for output in model.run(feeds)]
        others = [*constants, *itertools.chain(*example.runs)]
        for i, output in enumerate(outputs):
            name = f"output {i % len(model.outputs)} of run {i // len(model.outputs)}"
            expect(type(output) is np.ndarray, f"{name} is a {type(output).__name__}")
            expect(output.flags.writeable and output.flags.c_contiguous, f"{name} is read-only or strided")
            shared = any(np.shares_memory(output, other) for other in (*others, *outputs[:i]))
            expect(not shared, f"{name} shares memory with an input, a constant or another output")


def check_writing_into_an_output_changes_no_later_run(target: Target) -> None:
    example = _every_kind_of_output()
    for options in SETTINGS:
        model = target.compile(example.graph, **options)
        for _ in range(3):
            for i, (output, wanted) in enumerate(zip(model.run(example.runs[0]), example.wanted[0])):
                expect_bits(output, wanted, f"output {i}")
                output.fill(np.nan)


def check_defaults_and_names_reach_the_right_values(target: Target) -> None:
    builder = GraphBuilder()
    a, b = builder.input("a", [2], default=[10, 20]), builder.input("b", [2])
    outputs = [builder.node("difference", "Sub", [a, b]), builder.node("clamped", "Relu", [b])]
    model = target.compile(builder.finish(outputs))
    fed = float32([-1, 2])
    expect_bits(model.run([fed])["difference"], float32([11, 18]), "with the default, `difference`")
    expect_bits(model.run({"b": fed, "a": -fed})[0], float32([2, -4]), "fed by name, `difference`")
    expect_bits(model.run({"b": fed})["clamped"], float32([0, 2]), "`clamped`")


def check_a_wrong_number_of_inputs_is_refused(target: Target) -> None:
    x = float32([1, 2])
    model = target.compile(record(ops.add, [x, x]))
    for count in (0, 1, 3):
        with expect_error(InputCount, expected=2, found=count):
            model.run([x] * count)


def check_a_wrong_shape_is_refused(target: Target) -> None:
    sample = Sampler()
    model = target.compile(record(ops.add, [sample(1, 3)] * 2, [["rows", 3]] * 2))
    for shape in [(2, 4), (3,), (2, 3, 1)]:
        with expect_error(InputShape, name="x0", expected=("rows", 3), found=shape):
            model.run([sample(*shape), sample(2, 3)])
    for rows in (1, 5):  # One symbol gets two sizes.
        with expect_error(InputShape, name="x1", expected=("rows", 3), found=(rows, 3)):
            model.run([sample(2, 3), sample(rows, 3)])


def check_sizes_that_do_not_broadcast_are_refused(target: Target) -> None:
    sample = Sampler()
    model = target.compile(record(ops.add, [sample(1)] * 2, [["a"], ["b"]]))
    for a, b in [(2, 3), (0, 2), (64, 32)]:
        with expect_error(ShapeRule):
            model.run([sample(a), sample(b)])


def check_an_index_out_of_range_is_refused_and_the_model_lives_on(target: Target) -> None:
    table = Sampler()(5, 16)
    for dtype, options in itertools.product((INT32, INT64), SETTINGS):
        good = np.arange(4000, dtype=dtype) % 10 - 5
        model = target.compile(record(lambda i: relu(ops.take(table, i, axis=0)), [good]), **options)
        for place, index in [(0, 5), (2000, -6), (-2, np.iinfo(dtype).min), (-1, np.iinfo(dtype).max)]:
            bad = good.copy()
            bad[place] = index
            with expect_error(IndexOutOfRange, index=index, size=5):
                model.run([bad])
        expect_bits(model.run([good])[0], np.maximum(table[good], 0), "after the errors, the output")


def check_an_empty_result_excuses_no_index(target: Target) -> None:
    indices = np.array([1, 7])
    for shape in [(3, 0), (0, 3)]:
        feeds = [Sampler()(*shape), indices]
        model = target.compile(record(lambda x, i: ops.take(x, i, axis=0), feeds, [["a", "b"], [2]]))
        with expect_error(IndexOutOfRange, size=shape[0]):
            model.run(feeds)


def check_a_negative_size_from_data_is_refused(target: Target) -> None:
    feeds = [np.array(-1, INT64)]
    model = target.compile(record(lambda n: ops.iota(ops.measure(n)), feeds))
    with expect_error(ShapeRule):
        model.run(feeds)


def _layouts(x: Data) -> dict[str, Data]:
    """The same matrix, as a caller might hold it."""

    def shifted(offset: int) -> Data:
        return np.frombuffer(bytearray(offset) + x.tobytes(), x.dtype, offset=offset).reshape(x.shape)

    return {
        "Fortran-ordered": np.asfortranarray(x),
        "strided": np.repeat(x, 2, axis=1)[:, ::2],
        "padded": np.pad(x, 1, mode="wrap")[1:-1, 1:-1],
        "reversed": x[::-1, ::-1].copy()[::-1, ::-1],
        "read-only": frozen(x),
        "byte-swapped": x.astype(x.dtype.newbyteorder()),
        "unaligned": shifted(1),
        "element-aligned": shifted(x.itemsize),
    }


def check_the_layout_of_an_array_changes_nothing(target: Target) -> None:
    def function(x: Array, y: Array) -> list[Array]:
        return [x, x @ y, relu(x), x + y.mT, ops.sum(x, 0), ops.sum(x, 1), ops.reshape(y, -1)]

    sample = Sampler()
    for dtype in ("float32", "float64", "int32"):
        x = sample(19, 19, dtype=dtype)
        rows = np.broadcast_to(x[0], x.shape)
        example = case(function, [x, x], [rows, rows])
        model = target.compile(example.graph)
        for layout, array in (_layouts(x) | {"broadcast": rows}).items():
            wanted = example.wanted[array is rows]
            weighted = target.compile(record(lambda x, y=array: function(x, ops.asarray(y)), [x]))
            for role, found in [("input", model.run([array] * 2)), ("constant", weighted.run([array]))]:
                for i, pair in enumerate(zip(found, wanted)):
                    expect_bits(*pair, f"with a {layout} {role}, output {i}")


def check_a_model_runs_from_several_threads_at_once(target: Target) -> None:
    sample = Sampler()
    weights = sample(16, 96)
    runs = [[sample(rows, 16)] for rows in (1, 40, 7, 130)]
    example = case(lambda x: ops.nn.softmax(relu(x @ weights)), *runs, shapes=[["rows", 16]])
    model = target.compile(example.graph, threads=2)
    with ThreadPoolExecutor(4) as pool:
        for found, wanted in zip(pool.map(model.run, runs * 8), itertools.cycle(example.wanted)):
            expect_bits(found[0], wanted[0], "the output")
