"""Loops over tiny arrays, which one machine runs whole, against the reference backend."""

import runpy
import signal
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.backends.cpu import CpuBackend, small_loops
from oxfuse.backends.cpu.small_functions import with_whole_functions
from oxfuse.errors import IndexOutOfRange, TensorLimit
from oxfuse.frontend.models import recorded
from oxfuse.numerics.functions import FUNCTIONS
from oxfuse.ops.float64 import exponentials
from oxfuse.testing.fuzz.recipes import numbered_recipe, random_case

COUNT = 120
X = np.random.default_rng(0).normal(size=(300, 3))


@pytest.fixture
def taken(monkeypatch):
    """Whether the machine took each loop that it was offered."""
    answers, lower = [], small_loops.lower_small_loop

    def noting(*arguments):
        answers.append((small := lower(*arguments)) is not None)
        return small

    monkeypatch.setattr(small_loops, "lower_small_loop", noting)
    return answers


def check(function, *arguments, isas=CpuBackend.isas[-1:], specs=()):
    before = [x.copy() for x in arguments]
    graph = ox.trace(function, *(specs or [ox.Spec(x.shape, x.dtype) for x in arguments]))
    expected = list(map(ox.digest, ox.compile(graph, "reference", optimize=False).run(arguments)))
    for isa in isas:
        model = ox.compile(graph, isa=isa, threads=1)
        for _ in range(2):
            assert list(map(ox.digest, model.run(arguments))) == expected
    assert list(map(ox.digest, arguments)) == list(map(ox.digest, before))


def test_random_graphs_as_bodies(taken):
    for number in range(COUNT):
        case = random_case(number, numbered_recipe(number))
        if not (feeds := case.runs[0]) or any(x.size > 256 or x.dtype.hasobject for x in feeds):
            continue

        def looped(*xs, graph=case.graph):
            return ox.scan(lambda _, row: (None, list(recorded(graph, row))), None, xs)[1]

        check(
            looped, *(np.stack([x, x]) for x in feeds), isas=[CpuBackend.isas[number % len(CpuBackend.isas)]]
        )
    assert sum(taken) > COUNT // 8


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "int32", "int64", "uint32", "uint64", "int8", "bool"]
)
@pytest.mark.slow
def test_each_instruction_on_the_edges_of_its_type(taken, dtype):
    if dtype.startswith("float"):
        limits = np.finfo(dtype)
        edges = [0.0, -0.0, np.nan, np.inf, -1.5, 1 / 3, limits.max, -limits.smallest_subnormal]
        names = "divide remainder"
    elif dtype != "bool":
        limits = np.iinfo(dtype)
        edges = [0, 1, limits.bits - 1, limits.bits, limits.max, limits.min, limits.max // 3 + 2]
        names = "bitwise_and bitwise_or bitwise_xor shift_left shift_right"
    else:
        edges, names = [False, True], "bitwise_and bitwise_or bitwise_xor"
    arithmetic = [] if dtype == "bool" else [ox.add, ox.subtract, ox.multiply]

    def step(_, row):
        a, b, c = row
        ys = [ops.emit(name, a, b) for name in f"{names} equal less less_equal maximum minimum".split()]
        ys += [ox.where(a < b, a, c), a.astype("float32"), a.astype("float64")]
        if dtype.startswith("float"):
            ys += [ox.fma(a, b, c), -a, abs(a), ox.sqrt(a), row[:2] @ row[1:], row[:1] @ row[2:]]
        return None, ys

    def chains(_, row):
        # Each inner result has its own operands and one use, and so is not stored.
        terms, ys = iter(row[np.arange(256) % 3]), []
        for first, second in product(arithmetic, repeat=2):
            ys += [second(first(next(terms), next(terms)), next(terms))]
            ys += [second(next(terms), first(next(terms), next(terms)))]
            ys += [second(first(next(terms), next(terms)) * next(terms), next(terms))]
            ys += [second(first(next(terms), next(terms)), next(terms) * next(terms))]
        return None, ys or row

    rows = np.stack(np.meshgrid(*[np.array(edges, dtype)] * 3), -1).reshape(-1, 3)
    check(lambda xs: [ox.scan(f, None, xs)[1] for f in (step, chains)], rows, isas=CpuBackend.isas)
    assert all(taken)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("isa", CpuBackend.isas)
def test_a_function_of_one_element_has_the_bits_that_it_has_among_many(isa, dtype):
    rng = np.random.default_rng(0)
    patterns = np.frombuffer(rng.bytes(100_000), dtype)
    moderate = rng.normal(size=10_000) * 2.0 ** rng.integers(-32, 32, 10_000)
    edges = np.array(
        [0, 0.5, 1, 2, 6, 40, 709.9, 746, np.pi / 2, np.finfo(dtype).smallest_subnormal, np.inf, np.nan]
    )
    x = np.concatenate([patterns, moderate, edges, -edges, X.ravel()], dtype=dtype)

    def functions(x):
        return [getattr(ox, name)(x) for name in FUNCTIONS]

    one_by_one = ox.jit(lambda x: ox.scan(lambda _, v: (None, functions(v)), None, x)[1], isa=isa)
    assert list(map(ox.digest, one_by_one(x))) == list(map(ox.digest, ox.jit(functions, isa=isa)(x)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_of_float64_is_found_whole(name):
    function = getattr(ox, name)
    graph = ox.optimize(ox.trace(lambda x: function(function(x) * 3), ox.Spec([2], "float64"))).graph
    assert [node.op for node in with_whole_functions(graph)] == [name, "multiply", name]


def test_what_only_resembles_a_function_keeps_its_nodes(taken, monkeypatch):
    def step(_, x):
        sharing = [abs(x), ox.sin(x), ox.cos(x), ox.exp(x), exponentials.exp(x, x * 1e-9)]
        with monkeypatch.context() as patch:
            patch.setattr(exponentials, "SATURATED", 0.5)
            return None, [*sharing, ox.exp(x)]

    check(lambda xs: ox.scan(step, None, xs)[1], X[:10])
    assert taken and all(taken)


def test_the_float64_functions_in_c_are_current():
    script = runpy.run_path(Path(__file__).parents[3] / "scripts/make_scalar_functions.py")
    assert script["HEADER"].read_text("utf-8") == script["header"](), "run scripts/make_scalar_functions.py"


def rotate(xs):
    def step(carry, x):
        a, b, i, on = carry
        return (b[::-1], ox.roll(a, 1) + x * i, i + on, x[0] > 0), (a, i)

    return ox.scan(step, (xs[0], xs[1], 0, True), xs, reverse=True)


def newton(xs):
    def root(_, x):
        def solve():
            return ox.while_loop(lambda r: abs(r * r - x[0]) > 1e-9, lambda r: (r + x[0] / r) / 2, x[0])

        powers = ox.scan(lambda p, _: (p * x, p), x, length=3)[1]
        return None, (ox.cond(x[0] > 0, solve, lambda: x[1]), powers.at[x.argmax()].add(x))

    return ox.scan(root, None, xs)[1]


def fill(xs):
    def row(i, table):
        def cell(j, table):
            mixed = table.at[i, j].max(table[i - 1, j - 1] + xs[i, j])
            return ox.cond(xs[i, j] > 1, lambda: mixed.at[j].multiply(0.5), lambda: mixed)

        return ox.fori_loop(0, 3, cell, table)

    return ox.fori_loop(1, 300, row, xs), xs


def gradient(xs):
    def loss(w, xs):
        return ox.scan(lambda h, x: (ox.tanh(h @ w + x), h.sum()), xs[0], xs)[1].sum()

    return ox.grad(loss, (0, 1))(xs[:3].astype("float32"), xs.astype("float32"))


def batches(xs):
    sums = ox.vmap(lambda x: ox.scan(lambda c, v: (c * 0.5 + v, ox.sort(c)), x[0], x)[1])
    return sums(xs.reshape(2, 150, 3))


def products(xs):
    m = ox.reshape(xs[:48], (12, 12)) / 4
    return ox.fori_loop(0, 5, lambda i, p: m @ p @ m.T + np.eye(12) * xs[i, 0], m)


def factors(xs):
    def step(p, x):
        values, vectors = ox.linalg.eigh(p)
        return p + ox.outer(x, x), ox.linalg.solve(p.T, vectors) * values

    return ox.scan(step, np.eye(3), xs[:3])


@pytest.mark.parametrize("function", [rotate, newton, fill, gradient, batches, products, factors])
def test_whole_loops(taken, function):
    check(function, X, isas=CpuBackend.isas)
    assert taken and all(taken)


@pytest.mark.parametrize("length", [2, 300])
def test_the_length_may_be_symbolic(taken, length):
    check(lambda xs: (rotate(xs), newton(xs)), X[:length], specs=[ox.Spec(["n", 3], "float64")])
    assert taken and all(taken)


@pytest.mark.parametrize(
    "step",
    [
        lambda x, i, c: (c[0].at[i].set(0), c[1] + c[0][i + 1]),
        lambda x, i, c: (c[0].at[i].set(0), c[1] + c[0][i]),
        lambda x, i, c: (c[0], c[1] + c[0].at[i + 1].add(1)[i]),
        lambda x, i, c: (c[0], c[1] + x.at[i + 1].add(1)[i]),
        lambda x, i, c: (c[0].at[i + 1].set(x[i]), c[1]),
        lambda x, i, c: (ox.fori_loop(0, 3, lambda j, y: y.at[j + 1].add(c[0][j]), c[0]), c[1]),
        lambda x, i, c: (c[0], ox.fori_loop(0, 3, lambda j, y: y + c[0].at[j + 1].add(1)[j], c[1])),
        lambda x, i, c: (c[0], ox.cond(i > 1, lambda: c[0].at[i + 1].add(1)[i], lambda: c[1])),
        lambda x, i, c: (ox.cond(i > 1, lambda: x, lambda: c[0].at[i].add(1)), c[1] + c[0][i]),
    ],
)
def test_a_large_array_is_overwritten_only_when_its_old_rows_are_dead(step):
    check(lambda x: ox.fori_loop(0, 4, lambda i, c: step(x, i, c), (x, x[0])), X)


def test_errors_end_the_run_and_spoil_no_later_one(taken):
    total = ox.jit(lambda x, n: ox.fori_loop(0, n, lambda i, t: t + x[-1 - i], x[0]))
    with pytest.raises(IndexOutOfRange) as caught:
        total(X, 301)
    assert (caught.value.index, caught.value.size) == (-301, 300)
    assert np.array_equal(total(X, 1), X[0] + X[-1])

    def squares(x):
        return ox.scan(lambda c, _: (c, ox.outer(c, c)), x[0], length=x.shape[0])[1].sum()

    limited = ox.jit(squares, ox.Spec(["n", 3], "float64"), limits=ox.Limits(max_elements=1000))
    with pytest.raises(TensorLimit):
        limited(X)
    assert limited(X[:1]) == ox.sum(ox.outer(X[0], X[0])) and all(taken)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
def test_a_signal_ends_an_endless_loop(taken):
    endless = ox.jit(lambda x: ox.while_loop(lambda y: y > 0, lambda y: y * 1, x))
    assert endless(np.float32(0)) == 0 and all(taken)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            endless(np.float32(1))
    finally:
        signal.signal(signal.SIGALRM, before)
