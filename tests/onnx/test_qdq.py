"""`qdq="integer"`, as docs/quantized.md defines it."""

import json
import pickle

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import oxfuse as ox
from oxfuse import evidence
from oxfuse.cli import main
from oxfuse.errors import InvalidAttribute, InvalidManifest, ShapeRule

f32, u8, i8, i32 = np.float32, np.uint8, np.int8, np.int32
PRODUCTS = {"matmul", "matmul_bytes", "convolve", "convolve_bytes", "convolve_transposed"}


class Sketch:
    """A model in the making. An operand is a name, or an array that becomes an initializer."""

    def __init__(self, seed=0):
        self.integers = np.random.RandomState(seed).randint
        self.nodes, self.weights, self.feeds = [], [], {}

    def codes(self, dtype, *shape):
        return dtype(self.integers(0, 256, shape) + np.iinfo(dtype).min)

    def scales(self, *shape):
        return f32(self.integers(100, 300, shape) / 9973)

    def fed(self, array):
        self.feeds[name := f"x{len(self.feeds)}"] = np.asarray(array)
        return name

    def name(self, operand):
        if isinstance(operand, str):
            return operand
        self.weights.append(numpy_helper.from_array(np.asarray(operand), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def __call__(self, op, *operands, **attributes):
        (domain, _, op), result = op.rpartition("."), f"y{len(self.nodes)}"
        names = [self.name(x) for x in operands]
        self.nodes.append(helper.make_node(op, names, [result], domain=domain, **attributes))
        return result

    def dq(self, *operands, **attributes):
        return self("DequantizeLinear", *operands, **attributes)

    def model(self, *outputs, overridable=False):
        declared = self.feeds | {w.name: numpy_helper.to_array(w) for w in self.weights if overridable}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in declared.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self.nodes, "qdq", inputs, results, self.weights)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self, *outputs):
        """The results, which depend on neither the backend, the passes, nor what is known at load."""
        ways = [
            ox.compile(self.model(*outputs), qdq="integer", strict=True),
            ox.compile(self.model(*outputs), "reference", qdq="integer", optimize=False),
            ox.compile(ox.load(self.model(*outputs, overridable=True), qdq="integer")),
        ]
        first, *others = (list(way.run(self.feeds)) for way in ways)
        for other in others:
            assert list(map(ox.digest, other)) == list(map(ox.digest, first))
        return first

    def as_written(self, *outputs):
        return list(ox.compile(self.model(*outputs)).run(self.feeds))

    def products(self, *outputs):
        return sorted(n.op for n in ox.load(self.model(*outputs), qdq="integer").nodes if n.op in PRODUCTS)


def same(found, wanted):
    np.testing.assert_array_equal(found, wanted, strict=True)


def convolution(s, x_type=u8, w_type=i8, groups=1, channels=(8,), bias_factor=1):
    """The QDQ form's float result, and the operands of QLinearConv but for the result's."""
    x = s.fed(s.codes(x_type, 2, 8, 9, 7)), s.scales(), s.codes(x_type)
    w = s.codes(w_type, 8, 8 // groups, 3, 3), s.scales(*channels), s.codes(w_type, *channels)
    bias = i32(s.integers(-30000, 30000, 8))
    geometry = {"group": groups, "pads": [1, 0, 1, 2], "strides": [2, 1]}
    real = s.dq(bias, f32(x[1] * w[1] * bias_factor), axis=0)
    return s("Conv", s.dq(*x), s.dq(*w, axis=0), real, **geometry), (*x, *w), bias, geometry


def quantized_convolution(s, **given):
    return s("QuantizeLinear", convolution(s, **given)[0], f32(0.61), u8(120))


@pytest.mark.parametrize("x_type", [u8, i8])
@pytest.mark.parametrize("w_type", [u8, i8])
@pytest.mark.parametrize(("groups", "channels"), [(1, ()), (1, (8,)), (2, (8,)), (8, (8,))])
def test_a_convolution_is_qlinear_conv(x_type, w_type, groups, channels):
    s = Sketch(groups)
    y, operands, bias, geometry = convolution(s, x_type, w_type, groups, channels, bias_factor=1 + 2**-22)
    result = f32(0.61), x_type(20)
    y = s("QuantizeLinear", y, *result)
    same(*s.run(y, s("QLinearConv", *operands, *result, bias, **geometry)))
    assert s.products(y) == ["convolve_bytes"]


@pytest.mark.parametrize(
    ("left", "right", "rows", "columns"),
    [
        ((2, 5, 30), (30, 7), (), (7,)),
        ((2, 3, 5, 9), (2, 3, 9, 6), (), ()),
        ((5, 30), (30, 7), (5,), ()),
        ((30,), (30, 7), (), (7,)),
        ((5, 30), (30,), (5,), ()),
    ],
)
def test_a_matrix_product_is_qlinear_matmul(left, right, rows, columns):
    s = Sketch()
    a = s.fed(s.codes(u8, *left)), s.scales(*rows), s.codes(u8, *rows)
    b = s.fed(s.codes(i8, *right)), s.scales(*columns), s.codes(i8, *columns)
    result = f32(0.47), i8(-3)
    y = s("QuantizeLinear", s("MatMul", s.dq(*a, axis=0), s.dq(*b, axis=-1)), *result)
    same(*s.run(y, s("QLinearMatMul", *a, *b, *result)))
    assert s.products(y) == ["matmul_bytes"]


@pytest.mark.parametrize("turned", [0, 1])
def test_gemm_is_qgemm_with_or_without_a_quantizer(turned):
    s, settings = Sketch(), {"alpha": 0.3, "transA": turned, "transB": turned}
    a = s.fed(s.codes(u8, *(5, 30)[:: 1 - 2 * turned])), s.scales(), u8(7)
    b = s.codes(i8, *(30, 6)[:: 1 - 2 * turned]), s.scales(6), np.zeros(6, i8)
    c, result = i32(s.integers(-9999, 9999, 6)), (f32(0.2), u8(128))
    bias = s.dq(c, f32(0.3 * a[1] * b[1] / 2), axis=0)
    real = s("Gemm", s.dq(*a), s.dq(*b, axis=1 - turned), bias, beta=2.0, **settings)
    operators = [s("com.microsoft.QGemm", *a, *b, c, *more, **settings) for more in ((), result)]
    found = s.run(real, s("QuantizeLinear", real, *result), *operators)
    same(found[0], found[2])
    same(found[1], found[3])


def test_a_bias_in_other_units_is_added_as_a_float():
    s = Sketch()
    x, w, c = s.codes(u8, 5, 30), s.codes(i8, 30, 4), i32([9001, -70001, 2**30, 5])
    unit, y_scale = f32(0.01) * f32(0.03), f32(0.4)
    scales = f32([unit, unit * 1.01, 1e-9, 1])
    operands = s.dq(s.fed(x), f32(0.01)), s.dq(w, f32(0.03))
    reals = [s("Gemm", *operands, bias) for bias in (s.dq(c, scales, axis=0), f32(c) * scales)]
    found = s.run(*reals, *(s("QuantizeLinear", y, y_scale, i8(0)) for y in reals))
    for counted, real, codes in ([1, 0, 0, 0], *found[::2]), ([0] * 4, *found[1::2]):
        sums, bias = f32(i32(x) @ i32(w) + c * counted), np.where(counted, 0, f32(c) * scales)
        same(real, sums * unit + bias)
        same(codes, i8(np.rint(sums * (unit / y_scale) + bias / y_scale).clip(-128, 127)))


@pytest.mark.parametrize(
    ("clamp", "scale", "low", "high"),
    [
        (["Relu"], 0.5, 100, 255),
        (["Relu"], -0.5, 0, 100),
        (["Clip", f32(-3), f32(6)], 0.5, 94, 112),
        (["Clip", "", f32(6)], 0.5, 0, 112),
        (["Clip", f32(9), f32(6)], 0.5, 112, 112),
    ],
)
def test_a_clamp_before_the_quantizer_clamps_the_codes(clamp, scale, low, high):
    s = Sketch()
    y = convolution(s)[0]
    results = [s("QuantizeLinear", x, f32(scale), u8(100)) for x in (y, s(clamp[0], y, *clamp[1:]))]
    plain, clamped = s.run(*results)
    same(clamped, plain.clip(low, high))
    assert s.products(results[1]) == ["convolve_bytes"]


def test_operands_may_be_moved_after_they_are_dequantized():
    s = Sketch()
    x, w, scales = s.codes(u8, 2, 3, 10), s.codes(i8, 7, 30), s.scales(7)
    left = s("Identity", s("Flatten", s.dq(s.fed(x), f32(0.01), u8(3))))
    y = s("MatMul", left, s("Transpose", s.dq(w, scales, axis=0)))
    same(s.run(y)[0], f32((i32(x) - 3).reshape(2, 30) @ i32(w).T) * (f32(0.01) * scales))


def test_a_product_that_waits_for_run_time_is_read_the_same():
    s = Sketch()
    x, w = s.codes(u8, 1, 5, 300), s.codes(i8, 300, 7)
    right = s.dq(w, f32(0.03))
    y = s("MatMul", s("Squeeze", s.dq(s.fed(x), f32(0.01)), s.fed([0])), right)
    same(s.run(y, right)[0], f32(i32(x[0]) @ i32(w)) * (f32(0.01) * f32(0.03)))


def test_functions_and_branches_are_read_too():
    s = Sketch()
    y = quantized_convolution(s)
    (wanted,), model = s.run(y), s.model(y)
    branch = helper.make_graph(s.nodes, "branch", [], model.graph.output)
    names = [*s.feeds, *(w.name for w in s.weights)]
    function = helper.make_function("local", "Layer", names, [y], s.nodes, model.opset_import)
    s.nodes = [
        helper.make_node("If", [s.fed(True)], ["chosen"], then_branch=branch, else_branch=branch),
        helper.make_node("Layer", names, ["called"], domain="local"),
    ]
    model = s.model("chosen", "called")
    model.functions.append(function)
    assert str(ox.load(model, qdq="integer")).count("convolve_bytes") == 3
    for found in ox.compile(model, qdq="integer").run(s.feeds):
        same(found, wanted)


LEFT_AS_WRITTEN = {
    "weights alone": lambda s, x, w: s("MatMul", s.fed(f32(x)), s.dq(w, f32(0.03))),
    "scales along the terms": lambda s, x, w: s(
        "MatMul", s.dq(s.fed(x), f32(0.01)), s.dq(w, s.scales(32), axis=0)
    ),
    "blocks": lambda s, x, w: s(
        "MatMul", s.dq(s.fed(x), f32(0.01)), s.dq(w, s.scales(2, 6), axis=0, block_size=16)
    ),
    "int16": lambda s, x, w: s("MatMul", s.dq(s.fed(np.int16(x)), f32(0.01)), s.dq(w, f32(0.03))),
    "float16": lambda s, x, w: s("MatMul", s.dq(s.fed(x), np.float16(0.01)), s.dq(w, np.float16(0.03))),
    "reshaped channels": lambda s, x, w: s(
        "MatMul", s.dq(s.fed(x), f32(0.01)), s("Reshape", s.dq(w, s.scales(6)), [32, 6])
    ),
    "an image by channel": lambda s, x, w: s(
        "Conv", s.dq(s.fed(x[..., None]), s.scales(32)), s.dq(w.T[..., None], f32(0.03))
    ),
    "ConvTranspose": lambda s, x, w: s(
        "ConvTranspose", s.dq(s.fed(x[..., None]), f32(0.01)), s.dq(w[..., None], f32(0.03))
    ),
}


@pytest.mark.parametrize("name", LEFT_AS_WRITTEN)
def test_other_products_stay_as_written(name):
    s = Sketch()
    y = LEFT_AS_WRITTEN[name](s, s.codes(u8, 5, 32), s.codes(i8, 32, 6))
    codes = s("QuantizeLinear", y, np.float16(0.5) if name == "float16" else f32(0.5))
    for found, wanted in zip(s.run(y, codes), s.as_written(y, codes)):
        same(found, wanted)
    assert "bytes" not in "".join(s.products(y, codes))


def test_a_quantizer_by_channel_takes_the_float_result():
    s = Sketch()
    y, scales = convolution(s)[0], s.scales(8) * 30
    real, codes = s.run(y, s("QuantizeLinear", y, scales))
    same(codes, u8(np.rint(real / scales[:, None, None]).clip(0, 255)))


def test_an_error_names_the_node_that_has_it():
    s = Sketch()
    y = s("MatMul", s.dq(s.fed(s.codes(u8, 5, 32)), f32(1)), s.dq(s.codes(i8, 32, 6), s.scales(5)))
    with pytest.raises(ShapeRule) as caught:
        ox.load(s.model(s("QuantizeLinear", y, f32(1))), qdq="integer")
    assert (caught.value.node, caught.value.operator) == ("y1", "DequantizeLinear")


def network():
    """Most forms of the definition, with float results."""
    s = Sketch()
    y = s("QuantizeLinear", s("Relu", convolution(s, i8)[0]), f32(0.37), i8(-100))
    depthwise = s.dq(s.codes(u8, 8, 1, 2, 2), s.scales(8), s.codes(u8, 8), axis=0)
    y = s("Conv", s.dq(y, f32(0.37), i8(-100)), depthwise, s.scales(8) * 99, group=8)
    x = s.dq(s("QuantizeLinear", y, f32(2.9), u8(131)), f32(2.9), u8(131))
    scores = s("MatMul", x, s("Transpose", x, perm=[0, 1, 3, 2]))
    bias = s.dq(i32([5, -6, 7]), f32(0.11))
    return s, [y, scores, s("Gemm", s("Flatten", x), s.dq(s.codes(i8, 192, 3), f32(0.02)), bias)]


def digests(outputs):
    return [ox.digest(x)[:16] for x in outputs]


# Users store these bits, so they never change.
PINNED = ["d322f023d7efbf85", "5ff9d70a3d53bb31", "8b8fa2cd1ed56907"]


def test_the_bits_are_pinned(target):
    s, outputs = network()
    found = target.compile(s.model(*outputs), qdq="integer").run(s.feeds)
    for ours, written in zip(found, s.as_written(*outputs)):
        assert 0 < np.abs(ours - written).max() < 1e-5 * np.abs(written).max()
    assert digests(found) == PINNED


def test_pickles_variants_and_sessions_keep_the_reading():
    s, outputs = network()
    source, overriding = s.model(*outputs, overridable=True), {"w1": numpy_helper.to_array(s.weights[1])}
    model = pickle.loads(pickle.dumps(ox.compile(source, qdq="integer")))
    options = ox.SessionOptions()
    options.add_session_config_entry("oxfuse.qdq", "integer")
    session = pickle.loads(pickle.dumps(ox.InferenceSession(source.SerializeToString(), options)))
    for found in model.run(s.feeds), model.run(s.feeds | overriding), session.run(None, s.feeds):
        assert digests(found) == PINNED


def test_the_option_is_checked():
    s, outputs = network()
    with pytest.raises(InvalidAttribute, match="'float' or 'integer', not 'int8'"):
        ox.compile(s.model(*outputs), qdq="int8")
    with pytest.raises(InvalidAttribute, match="cannot change a graph"):
        ox.compile(ox.load(s.model(*outputs)), qdq="integer")


def test_a_replay_follows_the_manifest():
    s, outputs = network()
    model = s.model(*outputs)
    plain, integer = (
        evidence.run(model, random=True, manifest=True, qdq=x).manifest for x in (None, "integer")
    )
    assert "qdq" not in plain and integer["qdq"] == "integer" and plain["outputs"] != integer["outputs"]
    assert evidence.replay(plain, model).confirmed and evidence.replay(integer, model).confirmed
    assert "because of the qdq option" in evidence.replay(integer, model, qdq="float").verdict
    with pytest.raises(InvalidManifest, match="expected float or integer"):
        evidence.replay(integer | {"qdq": "int8"}, model)


def test_the_commands_take_the_option_and_mention_it(tmp_path, capsys):
    def said(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(each) for each in arguments])
        assert not ended.value.code
        return capsys.readouterr().out

    (s, outputs), other = network(), Sketch()
    path, unaffected, feeds = tmp_path / "model.onnx", tmp_path / "other.onnx", tmp_path / "feeds.npz"
    onnx.save(s.model(*outputs), path)
    onnx.save(
        other.model(LEFT_AS_WRITTEN["blocks"](other, s.codes(u8, 5, 32), s.codes(i8, 32, 6))), unaffected
    )
    np.savez(feeds, **s.feeds)
    for command in ["check"], ["bench", "--seconds", 0]:
        assert "--qdq integer" in said(*command, path)
        assert "--qdq integer" in json.loads(said(*command, path, "--json"))["notes"][0]
        assert "qdq" not in said(*command, path, "--qdq", "integer") + said(*command, unaffected)
    assert "bytes" in said("inspect", path, "--qdq", "integer")
    assert PINNED[0][:8] in said("verify", path, "--qdq", "integer", "-i", feeds, "--backend", "reference")
    said("run", path, "--qdq", "integer", "--random", "--manifest", tmp_path / "run.json")
    assert "qdq option: identical" in said("replay", tmp_path / "run.json", path)
