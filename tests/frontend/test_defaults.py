"""The default float."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.ops.names import EVERYDAY, STANDARD


def made(n):
    return [
        *(ox.asarray(0.1), ox.asarray([0.1]), ox.zeros(1), ox.ones(1), ox.eye(1), ox.full(1, 0.1)),
        *(ox.arange(0.1, 1), ox.linspace(0, 1, 4), ox.fft.fftfreq(3), ox.real(ox.asarray(0.1j))),
        *(n / 3, n * 0.1, ox.sqrt(n), ox.mean(n), ox.std(n), ox.median(n), ox.nn.softmax(n)),
    ]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_what_has_no_type_gets_the_default(dtype):
    n = np.array([1, 2])
    with ox.default_float(dtype):
        lazy, traced = made(ox.tensor(n)), ox.jit(made)(n)
        assert ox.__array_namespace_info__().default_dtypes()["real floating"] == dtype
    assert {x.dtype.name for x in (*lazy, *traced)} == {dtype}
    assert list(map(ox.digest, lazy)) == list(map(ox.digest, traced))
    assert (lazy[0].item(), lazy[10].tolist()[0]) == (np.array(0.1, dtype), np.array(1 / 3, dtype))


@pytest.mark.parametrize("specs", [(), (ox.Spec([], "int64"),)])
def test_a_jitted_function_follows_its_caller(specs):
    third = ox.jit(lambda n: n / 3, *specs)
    with ox.default_float("float64"):
        assert third(np.int64(1)) == 1 / 3
    assert third(np.int64(1)).dtype == np.float32


def test_a_python_argument_keeps_its_digits():
    with ox.default_float(ox.float64):
        assert ox.jit(lambda h: (ox.asarray(h), ox.ones(()) * h))(0.1) == (0.1, 0.1)


def test_a_block_may_lie_inside_a_trace_or_decorate_a_function():
    precise = ox.default_float("float64")(lambda: ox.ones(1))
    found = ox.jit(lambda: (ox.ones(1), precise(), ox.ones(1)))()
    assert [x.dtype for x in found] == ["float32", "float64", "float32"]


def test_a_block_ends_at_an_error_and_leaves_other_threads_alone():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with pytest.raises(KeyError), ox.default_float("float64"):
            assert pool.submit(ox.ones, 1).result().dtype == np.float32
            raise KeyError
    assert ox.ones(1).dtype == np.float32


def test_a_model_means_the_same_inside_a_block(parse):
    model = parse("(int32[3] n) => (float[3] y) { x = Cast <to = 1> (n) y = HardSigmoid(x) }")
    outside = str(ox.load(model))
    with ox.default_float("float64"):
        assert str(ox.load(model)) == outside


def test_functions_of_float32_and_their_gradients_record_the_same_graph():
    def graphs():
        for module, names in ((ox, {*STANDARD, *EVERYDAY}), (ox.nn, ox.nn.__all__)):
            for name in sorted(set(names) & set(module.__all__)):
                for count in (1, 2):
                    call = lambda x: getattr(module, name)(*[x] * count).sum()  # noqa: B023, E731
                    try:
                        yield name, str(ox.trace(ox.value_and_grad(call), ox.Spec([3, 3])))
                    except (ox.OxfuseError, TypeError, AttributeError):
                        continue
                    break

    outside = dict(graphs())
    with ox.default_float("float64"):
        assert [name for name, graph in graphs() if graph != outside[name]] == []
    assert len(outside) > 120


@pytest.mark.parametrize("dtype", ["float16", "int32", None, "floot"])
def test_other_types_are_refused(dtype):
    with pytest.raises(ox.errors.TypeRule), ox.default_float(dtype):
        pass
