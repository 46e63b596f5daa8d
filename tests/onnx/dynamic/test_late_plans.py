"""What is compiled on first use: run-time axes and ranks, overridden initializers, contradicted names."""

import gc
import weakref

import numpy as np
import onnx
import pytest

import oxfuse as ox
from oxfuse import errors
from oxfuse.onnx.files import ModelFile
from oxfuse.runtime.control import REGION_CACHE_SIZE

SUM = """(float[n, m] x, int64[k] axes) => (float[?] y, float early) {
    s = ReduceSum<keepdims = 0>(x, axes)  u = Unsqueeze(s, axes)  y = Neg(u)  early = Abs(x)
}"""
TWO_NAMES = "(float[n] a, float[n] b) => (float y) { y = Concat<axis = 0>(a, b) }"


def test_run_time_axes_compile_once_for_each_value_and_never_for_a_size(runner, late_graphs):
    run = runner(SUM)
    assert run([[1, 2], [3, 4]], [0])[0] == [[-4, -6]]
    assert run([[1, 2], [3, 4]], [1])[0] == [[-3], [-7]]
    compiled = len(late_graphs)
    assert run([[1, 2, 3]], [1]) == [[[-6]], [[1, 2, 3]]]
    assert len(late_graphs) == compiled
    with pytest.raises(errors.InvalidAttribute, match="node `s`"):
        run([[1]], [2])


def test_an_output_of_unknown_rank_shows_what_the_model_declares(parse):
    late, early = ox.compile(parse(SUM)).outputs
    assert (late.dtype, late.shape, early.shape) == (np.float32, ("y[0]",), ("n", "m"))


def test_the_oldest_late_plan_makes_room(runner, late_graphs):
    run = runner("(float[n] x, int64[1] s) => (float y) <int64[1] a = {0}> { y = Slice(x, a, s, a, s) }")
    steps = [*range(1, REGION_CACHE_SIZE + 2), 1]
    assert [run([5, 6], [step]) for step in steps] == [[[5]]] * len(steps)
    assert len(late_graphs) == len(steps)


def test_an_input_may_have_any_rank(runner):
    run = runner("(float[] x) => (int64[] y) { t = Transpose(x)  y = Shape(t) }")
    assert [run(np.zeros(shape, "f")) for shape in ((), (2,), (2, 3))] == [[[]], [[2]], [[3, 2]]]


def test_a_repeated_dimension_name_is_a_hint(parse, late_graphs):
    for source in (parse(TWO_NAMES), ox.load(parse(TWO_NAMES))):
        model = ox.compile(source)
        assert [model.run([[1], b])[0].tolist() for b in ([2], [2, 3], [])] == [[1, 2], [1, 2, 3], [1]]
        with pytest.raises(errors.InputShape):
            model.run([[1], [[2]]])
    assert len(late_graphs) == 2


def test_sizes_that_must_agree_are_refused_by_their_name(parse):
    model = ox.compile(parse(TWO_NAMES.replace("Concat<axis = 0>", "Add")))
    with pytest.raises(errors.InputShape, match="where n = 2"):
        model.run([[1, 2], [1, 2, 3]])


@pytest.mark.parametrize("spelling", ["a.b", "n + 1", "2*n"])
def test_a_dimension_that_is_no_plain_name_is_not_shared(parse, spelling):
    model = parse(TWO_NAMES)
    for info in model.graph.input:
        info.type.tensor_type.shape.dim[0].dim_param = spelling
    assert [spec.shape for spec in ox.load(model).inputs] == [("a[0]",), ("b[0]",)]


@pytest.fixture
def weighted(parse, tmp_path):
    """The path of a product whose weights, all ones, are an input too."""
    model = parse("(float[n, 256] x, float[256, 256] w) => (float y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((256, 256), "f"), "w"))
    onnx.save(model, path := tmp_path / "model.onnx")
    return path


def test_an_initializer_is_packed_and_let_go_but_can_be_overridden(weighted, monkeypatch, late_graphs):
    read, find = [], ModelFile.weight

    def spy(file, proto):
        weight = find(file, proto)
        read.append(weakref.ref(weight.array().base))
        return weight

    monkeypatch.setattr(ModelFile, "weight", spy)
    model, x = ox.compile(weighted), np.ones((1, 256), "f")
    gc.collect()
    assert [weight() for weight in read] == [None]
    assert (model.run([x])[0] == 256).all() and not late_graphs
    for feeds in ({"x": x, "w": np.eye(256, dtype="f")}, [x, np.eye(256, dtype="f")]):
        assert (model.run(feeds)[0] == 1).all()
    with pytest.raises(errors.ExtraInput, match=r"\['x', 'w'\]"):
        model.run({"x": x, "v": x})
    assert len(late_graphs) == 1
    assert (model.inputs[1].default == 1).all()
