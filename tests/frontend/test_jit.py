import collections
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oxfuse as ox

X = np.float32([1, 2, 3])


@pytest.fixture
def jit(target):
    return lambda *arguments, **options: ox.jit(
        *arguments, backend=target.backend, **target.options, **options
    )


def compilations(function):
    return function.cache_info().misses


def test_it_compiles_once_for_each_type_and_shape(jit):
    traced = []
    double = jit(lambda x: traced.append((x.dtype, x.shape)) or x * 2)
    assert not traced
    for x in [X, X + 1, X[::-1], X[:2], X.astype(np.int8), X[0], X]:
        result = double(x)
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, x * 2, strict=True)
    assert traced == [("float32", (3,)), ("float32", (2,)), ("int8", (3,)), ("float32", ())]


def test_symbolic_specs_compile_once(jit):
    total = jit(lambda x: x.sum(), ox.Spec(["n"]))
    assert [total(X[:n]) for n in range(4)] == [0, 1, 3, 6]
    assert total([4, 5]) == 9
    assert compilations(total) == 1
    with pytest.raises(ox.errors.InputType):
        total(X.astype(np.float64))
    with pytest.raises(ox.errors.InputShape):
        total(X[None])


def test_every_way_to_decorate_keeps_the_name_and_signature():
    def scale(x, by=2):
        """Scales."""
        return x * by

    for decorator in (ox.jit, ox.jit(), ox.jit(backend="reference"), ox.jit(ox.Spec(["n"]), threads=1)):
        fast = decorator(scale)
        assert fast(X).tolist() == [2, 4, 6]
        assert (fast.__name__, fast.__doc__) == ("scale", "Scales.")
        assert inspect.signature(fast) == inspect.signature(scale)


def test_a_method_compiles_for_each_instance():
    class Layer:
        def __init__(self, bias):
            self.bias = bias

        @ox.jit
        def forward(self, x):
            return x + self.bias

    assert [Layer(bias).forward(X)[0] for bias in (X, -X)] == [2, 0]


def test_nested_containers_go_in_and_out(jit):
    Point = collections.namedtuple("Point", "x y")

    @jit
    def function(p, *, extra):
        return {"sum": p.x + p.y[0], "rest": (Point(extra["a"], None), [extra["b"], extra["b"]])}

    for extra in ({"a": X, "b": -X}, {"b": -X, "a": X}):
        result = function(Point(X, [X * 10]), extra=extra)
        point, (first, second) = result["rest"]
        assert result["sum"].tolist() == [11, 22, 33]
        assert (point.x.tolist(), point.y, first.tolist()) == ([1, 2, 3], None, [-1, -2, -3])
        assert not np.shares_memory(first, second)
        assert not np.shares_memory(point.x, X)


def test_specs_nest_and_match_keywords_and_defaults(jit):
    vector = ox.Spec(["n"])
    function = jit(
        lambda x, p: x * p["scale"] + p["shift"], vector, {"scale": ox.Spec([], default=2), "shift": vector}
    )
    assert function(X, {"shift": X}).tolist() == [3, 6, 9]
    assert function(p={"shift": X, "scale": 0}, x=X).tolist() == [1, 2, 3]
    assert ox.jit(lambda x: function(x, {"shift": x}))(X).tolist() == [3, 6, 9]
    assert compilations(function) == 1
    for error, args, kwargs in [
        (ox.errors.MissingInput, (X,), {}),
        (ox.errors.ExtraInput, (X, {"shift": X, "shrift": X}), {}),
        (ox.errors.ExtraInput, (X, {"shift": X}), {"q": X}),
        (ox.errors.InputType, (X, X), {}),
        (ox.errors.InputCount, (X, {}, X), {}),
        (ox.errors.DuplicateName, (X,), {"x": X}),
    ]:
        with pytest.raises(error):
            function(*args, **kwargs)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_python_numbers_are_inputs_with_the_bits_of_literals(jit, dtype):
    def function(x, rate, n):
        scalars = [ox.sqrt(rate), ox.full(2, rate), rate, n, ox.where((rate < 0.2) & (n > 1), n | 4, n > 0)]
        return (
            x * rate,
            x * (1 - rate / 3),
            x + n * 2,
            x / n,
            x < n * 100,
            x[n % 3],
            ox.abs(x) % rate,
            *scalars,
        )

    x, fast = X.astype(dtype), jit(function)
    for rate, n in [(0.1, 3), (0.7, -5), (1e-3, 1)]:
        literal = ox.trace(lambda x, rate=rate, n=n: function(x, rate, n), ox.Spec([3], dtype))
        for ours, theirs in zip(fast(x, rate, n), ox.compile(literal, "reference").run([x]), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
    assert compilations(fast) == 1


def test_flags_text_and_static_arguments_are_compiled_in():
    @ox.jit(static="axis")
    def reduce(x, axis, how="sum", negate=False):
        return getattr(-x if negate else x, how)(axis)

    x = np.int32([[1, 2], [3, 4]])
    assert reduce(x, 0).tolist() == [4, 6]
    assert reduce(x, axis=1).tolist() == [3, 7]
    assert reduce(x, (0, 1), "max", True) == -1
    assert reduce(x, None, negate=True) == -10
    for function in (ox.sum, lambda x, n: x if n > 0 else -x, lambda x, n: x[:n]):
        with pytest.raises(ox.errors.TypeRule, match="static="):
            ox.jit(function)(x, 0)


def test_static_values_that_are_equal_but_act_differently_compile_apart():
    fill = ox.jit(lambda value: ox.full((), value), static=["value"])
    values = [1, 1.0, True, 0.0, -0.0]
    assert [repr(fill(value).item()) for value in values] == list(map(repr, values))


def test_the_cache_drops_what_was_used_longest_ago():
    negate = ox.jit(ox.negative, cache_size=2)
    for size in (1, 2, 1, 3, 1, 2):
        negate(X[:size])
    assert (compilations(negate), negate.cache_info().currsize) == (4, 2)


def test_a_jitted_function_is_inlined_into_a_trace():
    inner = ox.jit(lambda x, n, axis: x.sum(axis) * n, static="axis")
    graph = ox.trace(lambda x: inner(x, 2, np.int64(0)) + inner(X, 3, axis=np.int64(0)), ox.Spec([3]))
    assert [node.op for node in graph.nodes].count("sum") == 2
    assert ox.compile(graph).run([X])[0] == 30
    assert compilations(inner) == 0


@pytest.mark.parametrize("specs", [(), (ox.Spec(["n"]), ox.Spec(["n"]), ox.Spec([]))])
def test_a_call_on_a_lazy_tensor_is_recorded(specs):
    function = ox.jit(lambda x, y, k: {"sum": x + np.exp(y) * k, "rest": (1.5, None)}, *specs)
    waiting = ox.tensor(X) + 1
    result = function(waiting, X, k=0.1)
    assert not (waiting.is_realized or result["sum"].is_realized or compilations(function))
    assert (type(result["rest"][0]), result["rest"][1]) == (ox.Tensor, None)
    assert ox.digest(result["sum"]) == ox.digest(function(X + 1, X, 0.1)["sum"])


def test_specs_hold_for_lazy_tensors():
    add = ox.jit(ox.add, ox.Spec(["n"]), ox.Spec(["n"]))
    with pytest.raises(ox.errors.InputType):
        add(ox.tensor(X, "float64"), X)
    with pytest.raises(ox.errors.InputShape):
        add(ox.tensor(X), X[:1])


def test_a_mask_is_never_dropped():
    masked = np.ma.array(X, mask=[0, 1, 0])
    for call in (
        lambda: ox.jit(ox.sum)(masked),
        lambda: ox.jit(lambda p: p["x"][0])({"x": [masked]}),
        lambda: ox.jit(ox.sum, ox.Spec([3]))(masked),
        lambda: ox.jit(ox.add)(ox.tensor(X), masked),
        lambda: ox.jit(lambda x: x * masked)(X),
        lambda: ox.jit(lambda x: masked)(X),
        lambda: ox.grad(ox.sum)(masked),
        lambda: ox.vjp(ox.sum, masked),
    ):
        with pytest.raises(ox.OxfuseError, match="masked array"):
            call()
    assert ox.jit(ox.sum)(np.ma.array(X)) == 6


def test_threads_share_one_function():
    total = ox.jit(lambda x: x.sum())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: total(np.ones(n % 5, np.int64)), range(40))) == [*range(5)] * 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ox.jit("f"), "only a function"),
        (lambda: ox.jit(ox.exp, X), "ox.Spec"),
        (lambda: ox.jit(ox.exp, cache_size=0), "cache_size"),
        (lambda: ox.jit(lambda x: x, static="y"), "`y` is not one of the parameters"),
        (lambda: ox.jit(lambda x: x, ox.Spec([]), static="x"), "functools.partial"),
        (lambda: ox.jit(lambda x: x, static="x")(X), "hashable"),
        (lambda: ox.jit(ox.exp)({1.0}), "hashable"),
        (lambda: ox.jit(ox.exp)(2**70), "int64"),
        (lambda: ox.jit(ox.exp)(X.astype("timedelta64[s]")), "timedelta64"),
        (lambda: ox.jit(ox.exp, backend="missing")(X), "missing"),
    ],
)
def test_a_bad_call_is_refused(call, message):
    with pytest.raises(ox.OxfuseError, match=message):
        call()


@ox.jit
def halved(x):
    return x / 2


def test_it_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(halved)) is halved
    for function in (ox.jit(ox.sum, static="axis"), ox.jit(ox.sum, ox.Spec(["n"]), threads=1)):
        assert function(X) == pickle.loads(pickle.dumps(function))(X) == 6
