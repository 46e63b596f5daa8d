"""A loaded graph or a compiled model, called like a function."""

import pickle

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import InputShape, InputType, MissingInput, NotPicklable, UnsupportedOperator

X = np.random.default_rng(0).normal(size=(3, 2))
NETWORK = """(double[n, 2] x, double[2] scale = {2, -1}) => (double[n, 2] y, double[m] flat)
    <double[2, 2] w = {1, 2, 3, -4}, int64[1] all = {-1}> {
    hidden = MatMul(x, w)
    scaled = Mul(hidden, scale)
    y = Softmax(scaled)
    flat = Reshape(hidden, all)
}"""


def network(x, scale):
    return ox.nn.softmax(x @ np.float64([[1, 2], [3, -4]]) * scale)


@pytest.fixture(params=[ox.load, ox.compile])
def loaded(request, parse):
    return lambda text: request.param(parse(text))


def test_a_call_has_the_bits_of_a_run(loaded, parse):
    model, expected = loaded(NETWORK), ox.compile(parse(NETWORK)).run([X])
    traced = ox.jit(lambda x: tuple(model(x)), ox.Spec(["batch", 2], "float64"))
    for found in (model(X), model(x=ox.tensor(X)), traced(X), ox.jit(lambda x: list(model(x)))(X)):
        assert list(map(ox.digest, found)) == list(map(ox.digest, expected))
    assert isinstance(model(X)["y"], np.ndarray) and isinstance(model(ox.tensor(X))["y"], ox.Tensor)
    assert ox.digest(ox.vmap(lambda row: model(row[None])["y"])(X)) == ox.digest(expected["y"])


def test_gradients_are_those_of_the_composites(loaded):
    model, scale = loaded(NETWORK), np.float64([0.5, 0.25])
    found = ox.grad(lambda x, s: model(x, scale=s)["y"][:, 0].sum(), (0, 1))(X, scale)
    expected = ox.grad(lambda x, s: network(x, s)[:, 0].sum(), (0, 1))(X, scale)
    assert list(map(ox.digest, found)) == list(map(ox.digest, expected))


@pytest.mark.parametrize("kind", ["float", "double"])
def test_a_fractional_power_has_a_gradient(parse, kind):
    model = ox.load(parse(f"(float[3] x, {kind} e) => (float[3] y) {{y = Pow(x, e)}}"))
    x, e = np.float32([1, 4, 9]), np.array(1.5, model.inputs[1].dtype)
    by_x, by_e = ox.grad(lambda x, e: model(x, e).sum(), (0, 1))(x, e)
    assert (by_x.dtype, by_e.dtype) == (x.dtype, e.dtype) and np.asarray(by_x).tolist() == [1.5, 3, 4.5]
    assert float(by_e) == pytest.approx(8 * np.log(4) + 27 * np.log(9))


def test_run_takes_traced_feeds_too(parse):
    model = ox.compile(parse(NETWORK))

    def function(x):
        assert isinstance(model.run([X])["y"], np.ndarray)
        return model.run({"x": x})["y"]

    assert ox.digest(ox.jit(function)(X)) == ox.digest(model.run([X])["y"])


def test_a_models_loops_branches_and_sizes_from_data_come_along(loaded):
    model = loaded("""(float[n] x, int64 count) => (float[k] y) <float zero = {0}, bool yes = {1}> {
        power = Loop(count, yes, x) <body = g (int64 i, bool on, float[n] old) => (bool more, float[n] new) {
            more = Identity(on)
            new = Mul(old, x)
        }>
        positive = Greater(x, zero)
        y = Compress(power, positive)
    }""")
    x = np.float32([2, -1, 3])
    assert ox.grad(lambda x: model(x, 2).sum() + model(x[:1], 1).sum())(x).tolist() == [16, 0, 27]


def test_sizes_that_contradict_their_names_are_read_again(loaded):
    model = loaded("(float[n] a, float[n] b) => (float[m] y) { y = Concat <axis = 0> (a, b) }")
    assert ox.jit(lambda a: model(a, a[1:]))(np.float32([1, 2])).tolist() == [1, 2, 2]


def test_a_traced_graph_keeps_its_rules_until_it_is_rewritten():
    graph = ox.trace(lambda x: (x * ox.stop_gradient(x))[::2].sum(), ox.Spec(["2 * n + 1"]))
    x = np.float32([1, 2, 3])
    assert ox.grad(graph)(x).tolist() == ox.grad(ox.compile(graph))(x).tolist() == [1, 0, 3]
    assert ox.grad(ox.load(graph, limits=ox.Limits()))(x).tolist() == [1, 0, 3]
    rewritten = [ox.optimize(graph).graph, pickle.loads(pickle.dumps(graph))]
    limited = [make(each, limits=ox.Limits()) for each in rewritten for make in (ox.load, ox.compile)]
    for other in rewritten + limited:
        assert ox.jit(other)(x) == 10
        with pytest.raises(UnsupportedOperator, match="optimized or pickled"):
            ox.grad(other)(x)
    with pytest.raises(NotPicklable, match="picklable=False"):
        ox.grad(ox.compile(graph, picklable=False))(x)


@pytest.mark.parametrize(
    ("feed", "error"),
    [(lambda x: [x.T], InputShape), (lambda x: [x > 0], InputType), (lambda x: [], MissingInput)],
)
def test_wrong_inputs_are_refused(loaded, feed, error):
    model = loaded(NETWORK)
    with pytest.raises(error):
        ox.jit(lambda x: model(*feed(x), scale=x[0])[0])(X)
