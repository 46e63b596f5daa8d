"""The public functions: one name serves a trace and lazy tensors, with the same bits."""

import pickle
import pydoc

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.frontend import functions
from oxfuse.frontend.vocabulary import public
from oxfuse.ops.creation import iota
from oxfuse.ops.recording import measure

EXPRESSIONS = {
    "scalars": lambda x: (0.1 - x) * 3 / 7 + 1e-3,
    "powers": lambda x: x**2 + x**3 + abs(x) ** 1.7 + 2**x,
    "functions": lambda x: ox.tanh(ox.exp(x)) + ox.log1p(x * x),
    "choices": lambda x: ox.where(x > 0.3, ox.clip(x, max=0.9), -0.0),
    "reductions": lambda x: x.mean(axis=0) + x.sum() + ox.cumulative_sum(x, axis=1),
    "products": lambda x: x @ x.T,
    "indexing": lambda x: ox.concat([x[::-1, 1:3], x[:, [0, 4]]], axis=1),
    "ranges": lambda x: x * ox.arange(0.5, 3, 0.5) + ox.full_like(x, 0.1) + ox.ones(5),
    "integers": lambda x: (x * 50).astype(ox.int8) ** 5 // 3 > 300,
    "divmod": lambda x: sum(divmod(x, 0.25)) + sum(divmod(3, abs(x) + 1)),
    "statistics": lambda x: ox.tril(x).std(axis=0) + ox.linspace(0.1, 0.7, 5) + ox.unstack(x)[1],
    "several results": lambda x: ox.subtract(*ox.broadcast_arrays(x, x[0])),
    "composites": lambda x: ox.nn.softmax(ox.nn.gelu(ox.nn.layer_norm(x, eps=1e-3))),
    "attention": lambda x: ox.nn.attention(x, x, x, causal=True),
}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_lazy_tensors_have_the_bits_of_a_trace(target, dtype):
    data = np.random.default_rng(0).standard_normal((3, 5)).astype(dtype)

    def everything(x):
        return [expression(x) for expression in EXPRESSIONS.values()]

    traced = target.compile(ox.trace(everything, ox.Spec(data.shape, dtype))).run([data])
    lazy = everything(ox.tensor(data))
    ox.realize(*lazy, backend=target.backend, **target.options)
    for name, got, expected in zip(EXPRESSIONS, lazy, traced, strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), name
        assert ox.digest(got) == ox.digest(expected), name


def test_numpy_arrays_alone_are_recorded_too():
    result = ox.sqrt(np.array([4.0, 9.0]))
    assert not result.is_realized
    assert (result.dtype, result.tolist()) == (np.float64, [2, 3])


@pytest.mark.parametrize("dtype", [ox.float16, ox.float64])
def test_a_trace_takes_a_lazy_tensor_as_a_constant(dtype):
    weights = ox.arange(3, dtype=dtype) + 1

    def function(x):
        return x * weights, weights * x, ox.nn.layer_norm(x, weights), x + ox.sum(weights * 2)

    graph = ox.trace(function, ox.Spec([3], dtype))
    assert len(graph.inputs) == 1
    data = np.array([0.3, 1.7, -2.9], dtype)
    for got, expected in zip(ox.compile(graph).run([data]), function(ox.tensor(data)), strict=True):
        assert (got.dtype, ox.digest(got)) == (dtype, ox.digest(expected))


def test_what_belongs_to_a_trace_is_refused_outside_it():
    leaked = []
    ox.trace(lambda x: leaked.append(x) or x, ox.Spec(["n"]))
    with pytest.raises(ox.errors.ForeignValue):
        ox.exp(leaked[0])
    with pytest.raises(ox.errors.ForeignValue):
        ox.zeros(leaked[0].shape)


def test_a_size_that_depends_on_data_is_found_at_once():
    @public
    def count_to(limit):
        return {"numbers": iota(measure(limit)), "note": "kept"}

    for limit in (2, 3):
        result = count_to(ox.tensor(limit) + 1)
        assert (result["numbers"].shape, result["note"]) == ((limit + 1,), "kept")
        assert (result["numbers"] * 2).tolist() == list(range(0, 2 * limit + 1, 2))


def test_the_functions_are_ordinary_members_of_their_modules():
    assert set(ops.STANDARD) < set(ox.__all__)
    assert ox.nn.__all__ == list(ops.nn.__all__)
    assert "softmax(x, /, axis=-1)" in pydoc.plain(pydoc.render_doc(ox.nn))
    assert ox.maximum.__doc__ == ops.maximum.__doc__


@pytest.mark.parametrize(("module", "source"), [(functions, ops), (ox.nn, ops.nn)])
def test_each_name_is_the_function_of_that_name(module, source):
    for name in module.__all__:
        function = getattr(module, name)
        assert function.__wrapped__ is getattr(source, name)
        assert pickle.loads(pickle.dumps(function)) is function
