"""The bits of the composites on images. Users store these, so they never change."""

import numpy as np
import pytest

import oxfuse as ox

IMAGE, CHANNELS, SCALES = (2, 4, 5, 6), (4,), np.float32([1, 1, 0.7, 2.3])
ACTIVATIONS = "Celu Elu HardSigmoid HardSwish LeakyRelu Mish Selu Softsign Swish"
PLAIN = f"{ACTIVATIONS} LpNormalization MeanVarianceNormalization GlobalLpPool".split()
STEP, SQUARES = {"shape": (), "outputs": 2, "norm_coefficient": 0.1}, np.full(IMAGE, 0.3, np.float32)
# The inputs after the image, where a tuple stands for data of that shape, and the attributes.
NODES = {op: ([], {}) for op in PLAIN} | {
    "SwiGLU": ([IMAGE], {"alpha": 1.5}),
    "GeGLU": ([IMAGE], {}),
    "BatchNormalization": ([CHANNELS] * 4, {"training_mode": 1, "outputs": 3}),
    "GroupNormalization": ([CHANNELS] * 2, {"num_groups": 2}),
    "LRN": ([], {"size": 3, "alpha": 0.5}),
    "LpPool": ([], {"kernel_shape": [2, 3], "p": 3}),
    "SoftmaxCrossEntropyLoss": ([np.arange(60).reshape(2, 5, 6) % 4, CHANNELS], {}),
    "Resize nearest": ([None, SCALES], {}),
    "Resize linear": ([None, SCALES], {"mode": "linear"}),
    "Resize cubic": ([None, SCALES], {"mode": "cubic", "antialias": 1}),
    "GridSample": ([(2, 3, 3, 2)], {"mode": "cubic"}),
    "DeformConv": ([(2, 4, 2, 2), (2, 8, 4, 5), (2,), (2, 4, 4, 5)], {}),
    "RoiAlign": ([np.float32([[0.3, 0.1, 5.2, 4]]), [1]], {"output_width": 2}),
    "AffineGrid": ([[2, 1, 5, 7]], {"shape": (2, 2, 3)}),
    "Momentum": ([3, *[IMAGE] * 3], STEP | {"alpha": 0.9, "beta": 0.3, "mode": "nesterov"}),
    "Adagrad": ([3, IMAGE, IMAGE, SQUARES], STEP | {"decay_factor": 0.2}),
    "Adam": ([3, IMAGE, IMAGE, IMAGE, SQUARES], STEP | {"outputs": 3}),
    "Col2Im": ([[4, 5], [2, 3]], {"shape": (2, 12, 9)}),
}


@pytest.mark.parametrize("name", NODES)
def test_a_composite_keeps_its_bits(layer, floats, name):
    others, attributes = NODES[name][0], dict(NODES[name][1])
    x = floats(*attributes.pop("shape", IMAGE)) * 3
    inputs = [floats(*each) if isinstance(each, tuple) else each for each in others]
    domain = "ai.onnx.preview.training." if "norm_coefficient" in attributes else ""
    layer(domain + name.split()[0], x, *inputs, opset=29, **attributes).check_pinned()


def test_an_infinite_weight_meets_the_zeros_of_a_transposed_convolution(layer):
    (y,) = layer("ConvTranspose", np.float32([[[1, 2]]]), np.float32([[[np.inf, 1]]]), strides=[2]).run()
    np.testing.assert_array_equal(y, [[[np.inf, np.nan, np.inf, np.nan]]])


def test_scales_given_at_run_time_do_not_mix_the_batch(layer, floats):
    x = floats(*IMAGE)
    x[1] = np.nan
    both, alone = (
        layer("Resize", each, None, SCALES, mode="cubic", dynamic=True).run()[0] for each in (x, x[:1])
    )
    assert ox.digest(both[:1]) == ox.digest(alone)


@pytest.mark.parametrize(
    ("function", "op", "weights", "ours", "theirs"),
    [
        ("conv", "Conv", [(3, 4, 2, 3)], {"padding": "same"}, {"auto_pad": "SAME_UPPER"}),
        (
            "conv_transpose",
            "ConvTranspose",
            [(4, 3, 3, 3)],
            {"stride": 2, "padding": (1, 0), "output_padding": 1},
            {"strides": [2, 2], "pads": [1, 0, 1, 0], "output_padding": [1, 1]},
        ),
        ("max_pool", "MaxPool", [], {"kernel_size": 2}, {"kernel_shape": [2, 2], "strides": [2, 2]}),
        (
            "avg_pool",
            "AveragePool",
            [],
            {"kernel_size": 3, "stride": 1, "padding": 1},
            {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1},
        ),
    ],
)
def test_a_layer_has_the_bits_of_its_operator(layer, floats, function, op, weights, ours, theirs):
    inputs = [floats(*shape) for shape in (IMAGE, *weights)]
    found = np.asarray(getattr(ox.nn, function)(*inputs, **ours))
    np.testing.assert_array_equal(found, layer(op, *inputs, **theirs).run()[0], strict=True)


@pytest.mark.parametrize(
    ("op", "others", "attributes", "message"),
    [
        ("Conv", [np.ones((2, 3, 1, 1), "f")], {}, "do not fit the channels"),
        ("Conv", [np.ones((2, 4, 6, 1), "f")], {}, "a window of .* does not fit"),
        ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [0, 1]}, "strides must be 2 positive"),
        ("Pad", [[0, 0, -6, 0, 0, 0, 0, 0]], {}, "remove more than there is"),
        ("Resize", [None, -SCALES], {}, "a scale must be positive"),
        ("Resize", [None, SCALES], {"mode": "area"}, "mode is one of nearest, linear, cubic"),
    ],
)
def test_a_bad_node_is_refused_with_the_cause(layer, floats, op, others, attributes, message):
    with pytest.raises(ox.OxfuseError, match=message):
        layer(op, floats(*IMAGE), *others, **attributes).run()
