"""A weight is packed once, however many plans use it, and is then kept in no other form."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from onnx import helper, numpy_helper

import oxfuse as ox
from oxfuse.backends.cpu import packing
from oxfuse.testing.data import Sampler
from oxfuse.weights.packed import packed
from oxfuse.weights.store import Weight, derived_key


@pytest.fixture
def packings(monkeypatch):
    """The shape of each weight that gets packed."""
    shapes, pack = [], packing._pack

    def noting(elements, *rest):
        shapes.append(elements.shape)
        return pack(elements, *rest)

    monkeypatch.setattr(packing, "_pack", noting)
    return shapes


BODIES = {
    "plain": ("p = MatMul(x, w)", "float32"),
    "transposed": ("p = Gemm<transB=1>(x, w)", "float32"),
    "computed": ("v = Cast<to=1>(w)  t = Transpose(v)  q = MatMul(z, t)  p = Add(q, x)", "float64"),
}


@pytest.mark.parametrize("kind", BODIES)
@pytest.mark.parametrize("stored", ["raw", "listed", "in a node"])
def test_variants_and_late_plans_share_one_packed_copy(parse, packings, kind, stored):
    body, dtype = BODIES[kind]
    source = parse(f"""(float[n,70] z, float[n] twin, int64[1] axes, float b) => (y, twin)
        <float b = {{0}}> {{
        u = ReduceSum<keepdims=1>(z, axes)  x = Add(z, u)  {body}  y = Add(p, b) }}""")
    w = Sampler()(70, 70).astype(dtype)
    tensor = numpy_helper.from_array(w, "w")
    if stored == "listed":
        tensor = helper.make_tensor("w", tensor.data_type, w.shape, w.ravel())
    if stored == "in a node":
        source.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=tensor))
    else:
        source.graph.initializer.append(tensor)

    model, reference = ox.compile(source), ox.compile(source, "reference")
    feeds = {"z": Sampler()(3, 70), "twin": np.zeros(3, np.float32), "axes": [0]}
    for change in {}, {"axes": [1]}, {"b": 1}, {"twin": np.zeros(2, np.float32)}:
        assert ox.digest(model.run(feeds | change)[0]) == ox.digest(reference.run(feeds | change)[0])
    assert packings == [(70, 70)]


def test_a_jitted_function_packs_its_weight_once_for_all_batch_sizes(packings):
    w = Sampler()(70, 90)
    function = ox.jit(lambda x: x @ w.T)
    for rows in range(1, 6):
        function(Sampler()(rows, 90))
    assert packings == [(90, 70)]


@pytest.mark.parametrize(
    ("body", "image", "shape", "dtype"),
    [
        ("MatMul(x, w)", "float[2,37]", (37, 131), "float32"),
        ("MatMul(x, w)", "double[2,37]", (3, 37, 33), "float64"),
        ("Gemm<transB=1>(x, w)", "float[2,64]", (128, 64), "float32"),
        ("Conv<group=2>(x, w)", "float[1,18,5,5]", (70, 9, 3, 2), "float32"),
        ("Conv<group=130>(x, w)", "float[1,130,5,5]", (130, 1, 3, 3), "float32"),
        ("MatMulInteger(x, w)", "uint8[2,36]", (36, 70), "int8"),
    ],
)
def test_a_packed_weight_frees_its_first_copy_and_can_give_it_back(parse, body, image, shape, dtype):
    w = (Sampler()(*shape) * 30).astype(dtype)
    source = parse(f"({image} x) => (y) {{ y = {body} }}")
    source.graph.initializer.append(numpy_helper.from_array(w, "w"))
    graph = ox.load(source.SerializeToString())
    (constant,) = (value for value in graph.constants if value.shape == shape)
    first_copy = weakref.ref(constant.data.base)
    ox.compile(graph)
    assert first_copy() is None
    assert constant.data.tobytes() == w.tobytes()
    assert not constant.data.flags.writeable
    assert pickle.loads(pickle.dumps(constant)).data.tobytes() == w.tobytes()


def test_a_form_lives_only_while_it_is_used():
    weight = Weight.of(np.arange(2000))
    form = packed(weight, "negated", lambda weight: -weight.array())
    assert packed(weight, "negated", lambda _: np.empty(0)) is form
    assert packed(weight, "another", lambda _: np.empty(0)) is not form
    del form
    gc.collect()
    assert packed(weight, "negated", lambda _: np.empty(0)).size == 0


def test_keys_tell_weights_apart():
    large, small = np.zeros(2000), np.zeros(4)
    weights = [Weight.of(x) for x in (large, large, small, -small, small.view(np.int64), small.reshape(2, 2))]
    assert len({derived_key("recipe", weight) for weight in weights}) == len(weights)
    assert Weight.of(small).key == Weight.of(small.copy()).key
