import collections
import linecache
import math

import numpy as np
import pytest

import oxfuse as ox

PAIR = ox.Spec([2], "float64")


def blamed_line(error):
    path, _, number = error.node.rpartition(":")
    assert path == __file__
    assert error.node in str(error)
    return linecache.getline(path, int(number)).strip()


@pytest.fixture
def leaked():
    values = []
    ox.trace(lambda x: values.append(x) or x, PAIR)
    return values[0]


def test_a_value_shows_its_type_and_shape_but_no_contents(leaked):
    assert repr(leaked) == "Array(<opaque>)"
    assert (leaked.dtype, leaked.shape, leaked.ndim, leaked.size) == (np.float64, (2,), 1, 2)
    assert leaked.__array_namespace__() is ox


def test_a_value_belongs_to_its_own_trace(leaked):
    for use in (
        lambda: ox.trace(lambda x: -leaked, PAIR),
        lambda: ox.trace(lambda x: x + leaked, PAIR),
        lambda: ox.trace(lambda x: leaked, PAIR),
        lambda: ox.trace(lambda x: ox.trace(lambda y: x + y, PAIR), PAIR),
        lambda: -leaked,
        lambda: ox.exp(leaked),
        lambda: ox.jit(ox.exp)(leaked),
        lambda: ox.jit(ox.exp, PAIR)(leaked),
    ):
        with pytest.raises(ox.errors.ForeignValue):
            use()


def test_inputs_keep_their_order(target):
    model = target.compile(ox.trace(lambda b, a: (a + b, a - b), PAIR, PAIR))
    assert [spec.name for spec in model.inputs] == ["b", "a"]
    assert [result.tolist() for result in model.run([[10, 20], [1, 3]])] == [[11, 23], [-9, -17]]


def test_a_default_is_frozen_and_used_when_nothing_is_fed(target):
    data = np.array([5.0, 7.0])
    graph = ox.trace(lambda a, b: [a + b] * 2, ox.Spec([2], "float64", default=data), PAIR)
    data[:] = 0
    assert (len(graph.inputs), len(graph.outputs)) == (2, 2)
    assert graph.inputs[0].default.tolist() == [5, 7]
    assert graph.inputs[1].default is None
    model = target.compile(graph)
    assert model.run([[1, 1]])[0].tolist() == [6, 8]
    assert model.run([[2, 2], [1, 1]])[0].tolist() == [3, 3]


def test_a_value_returned_twice_gives_independent_arrays_in_order(target):
    def function(a, b):
        total = a + b
        return total, -total, total, a

    a = np.array([2.0, 3.0])
    results = target.compile(ox.trace(function, PAIR, PAIR)).run([a, a * 10])
    assert [result.tolist() for result in results] == [[22, 33], [-22, -33], [22, 33], [2, 3]]
    assert not np.shares_memory(results[0], results[2])
    assert not np.shares_memory(results[3], a)


def test_nested_inputs_and_outputs_are_named_by_their_paths():
    Result = collections.namedtuple("Result", "first rest")
    graph = ox.trace(
        lambda p, x, *more: Result(p["w"][1] * x, {"a": [x, None, 1]}),
        {"w": [PAIR, PAIR]},
        PAIR,
        ox.Spec([], name="x"),
        PAIR,
    )
    assert [spec.name for spec in graph.inputs] == ["p.w.0", "p.w.1", "x_", "x", "input_3"]
    assert [spec.name for spec in graph.outputs] == ["first", "rest.a.0", "rest.a.2"]


def test_dimensions_take_arithmetic_in_specs_and_in_the_function(target):
    def function(x, y):
        n = x.shape[0]
        return y[1:].reshape(n, 2) * x[:, None] / n, ox.arange(2 * n - 1), n + 1

    graph = ox.trace(function, ox.Spec(["n"]), ox.Spec(["2 * n + 1"]))
    assert [str(list(spec.shape)) for spec in graph.outputs[::2]] == ["['n', 2]", "[]"]
    model = target.compile(graph)
    for n in (1, 4):
        scaled, counted, size = model.run([[n] * n, [3] * (2 * n + 1)])
        assert (scaled.tolist(), counted.size, size) == ([[3, 3]] * n, 2 * n - 1, n + 1)
    with pytest.raises(ox.errors.InputShape):
        model.run([[1], [1, 1]])


class Wrapper:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize("wrap", [np.asarray, Wrapper, lambda w: ox.tensor(w) + 0])
def test_what_a_function_captures_is_one_frozen_constant(target, wrap):
    data = np.array([[1.0, 2.0], [3.0, 4.0]])
    w = wrap(data)
    graph = ox.trace(lambda x: x @ w @ w, PAIR)
    data[:] = 0
    assert [value.data.tolist() for value in graph.constants] == [[[1, 2], [3, 4]]]
    assert len(graph.inputs) == 1
    assert target.compile(graph).run([[1, 0]])[0].tolist() == [7, 10]


def test_an_array_is_captured_as_it_is_at_each_use():
    def function(x):
        buffer = np.zeros(2)
        for i in range(2):
            buffer[i] = 1
            x = x + buffer
        return x

    assert ox.compile(ox.trace(function, PAIR)).run([[0, 0]])[0].tolist() == [2, 1]


def assign(x):
    x[0] = 1


def accumulate(x):
    total = np.zeros(2)
    total += x


@pytest.mark.parametrize(
    ("function", "source", "advice"),
    [
        (lambda x: x if x[0] > 0 else -x, "x if x[0] > 0", "ox.where"),
        (lambda x: max(x[0], x[1]), "max(x[0], x[1])", "ox.where"),
        (lambda x: np.asarray(x), "np.asarray(x)", "functions of `ox`"),
        (lambda x: np.array([x, x]), "np.array([x, x])", "functions of `ox`"),
        (lambda x: np.ones(3)[x.astype(int)], "np.ones(3)[", "ox.take"),
        (lambda x: np.i0(x), "np.i0(x)", "`numpy.i0` cannot be traced"),
        (lambda x: np.subtract.reduce(x), "np.subtract.reduce(x)", "functions of `ox`"),
        (lambda x: math.exp(x[0]), "math.exp(x[0])", "ox.exp"),
        (lambda x: x.tolist(), "x.tolist()", "return it"),
        (lambda x: ox.zeros(x.argmax()), "ox.zeros(", "static="),
        (lambda x: x.sum(x.argmax()), "x.sum(", "static="),
        (lambda x: x @ np.ones(3), "x @ np.ones(3)", "inner dimensions differ"),
        (lambda x: ox.nn.layer_norm(x, np.ones(3)), "ox.nn.layer_norm(", "cannot broadcast"),
        (assign, "x[0] = 1", "x.copy"),
        (accumulate, "total += x", "a = a \\+ x"),
    ],
)
def test_an_error_names_the_line_and_what_to_do(function, source, advice):
    with pytest.raises(ox.OxfuseError, match=advice) as caught:
        ox.trace(lambda x: function(x), PAIR)
    assert source in blamed_line(caught.value)


def test_a_shape_error_that_waits_for_the_sizes_names_the_line_too(target):
    def function(x):
        y = x + 1
        return y.reshape(2, 2)

    with pytest.raises(ox.errors.ShapeRule, match="n = 3") as caught:
        target.compile(ox.trace(function, ox.Spec(["n"]))).run([[1, 2, 3]])
    assert blamed_line(caught.value) == "return y.reshape(2, 2)"


def test_python_cannot_count_a_symbolic_size():
    with pytest.raises(ox.errors.ShapeRule, match="known only when the graph runs") as caught:
        ox.trace(lambda x: list(x), ox.Spec(["n"]))
    assert "list(x)" in blamed_line(caught.value)


def test_numpys_functions_record_the_same_graph_as_ours():
    def function(xp, x):
        y = xp.where(x > 0, xp.exp(x), xp.maximum(x, -1))
        return xp.sum(xp.stack([y, xp.tanh(x)], axis=1), axis=0), xp.var(x), xp.clip(x, 0, 1)

    ours, theirs = (ox.trace(lambda x, xp=xp: function(xp, x), ox.Spec([2])) for xp in (ox, np))
    assert str(ours) == str(theirs)


def test_a_traced_function_has_the_bits_of_the_onnx_model_in_any_layout(target, parse):
    model = parse("""(float[n, 40] x, float[40, 40] w, float[40] g) => (float[n, 40] y) {
        product = MatMul(x, w)
        active = Gelu(product)
        total = Add(active, x)
        normal = LayerNormalization(total, g, g)
        y = Softmax(normal)
    }""")

    def function(x, w, g):
        return ox.nn.softmax(ox.nn.layer_norm(ox.nn.gelu(x @ w) + x, g, g))

    traced = target.compile(ox.trace(function, ox.Spec(["n", 40]), ox.Spec([40, 40]), ox.Spec([40])))
    rng = np.random.default_rng(0)
    feeds = [rng.normal(size=shape).astype(np.float32) for shape in ((7, 40), (40, 40), (40,))]
    expected = ox.digest(ox.compile(model, backend="reference").run(feeds)[0])
    for layout in (np.asarray, np.asfortranarray, lambda x: x[::-1].repeat(2, -1)[::-1][..., ::2]):
        x, w, g = map(layout, feeds)
        assert ox.digest(traced.run([x, w, g])[0]) == expected
        captured = ox.trace(lambda x, w=w, g=g: function(x, w, g), ox.Spec([7, 40]))
        assert ox.digest(target.compile(captured).run([x])[0]) == expected


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((lambda x: None, PAIR), ox.errors.NoOutputs),
        ((lambda x: object(), PAIR), ox.errors.TypeRule),
        ((ox.exp, np.ones(2)), ox.errors.InvalidAttribute),
        ((PAIR,), ox.errors.InvalidAttribute),
        ((ox.add, *[ox.Spec([], name="x")] * 2), ox.errors.DuplicateName),
        ((ox.exp, ox.Spec(["n / 2"])), ox.errors.InvalidShape),
        ((ox.exp, ox.Spec(["n +"])), ox.errors.InvalidShape),
    ],
)
def test_a_bad_call_is_refused(arguments, error):
    with pytest.raises(error):
        ox.trace(*arguments)


def test_limits_apply_while_tracing():
    with pytest.raises(ox.errors.TensorLimit):
        ox.trace(lambda x: ox.tile(x, 9), PAIR, limits=ox.Limits(max_elements=10))


@pytest.mark.parametrize("use", [lambda n: 1 / n, lambda n: n**-0.5, lambda n: 0.5 * n, lambda n: 1.5 - n])
def test_a_symbolic_size_in_a_fraction_says_what_to_write(use):
    with pytest.raises(ox.errors.TypeRule, match=r"ox\.asarray"):
        ox.trace(lambda x: x * use(x.shape[0]), ox.Spec(["n"]))


def test_a_symbolic_size_compares_with_an_array_and_has_whole_powers():
    function = ox.jit(lambda x: (x.shape[0] ** 2 > x) & (x.shape[0] / x < 2), ox.Spec(["n"]))
    assert function(np.float32([1, 8, 9])).tolist() == [False, True, False]
