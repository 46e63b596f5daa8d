"""Random settings of the operators on images."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest

import oxfuse as ox

PADDINGS = ["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


@pytest.fixture(params=range(10))
def rng(request):
    return random.Random(request.param)


def several(rng, count, low, high):
    return [rng.randint(low, high) for _ in range(count)]


def sliding(rng):
    """The spatial sizes, and attributes that suit them."""
    rank, auto_pad = rng.randint(1, 3), rng.choice(PADDINGS)
    settings = {
        "kernel_shape": several(rng, rank, 2, 3),
        "strides": several(rng, rank, 1, 2),
        "auto_pad": auto_pad,
    }
    if auto_pad == "NOTSET":
        settings |= {"pads": several(rng, 2 * rank, 0, 1), "dilations": several(rng, rank, 1, 2)}
    return several(rng, rank, 5, 8), settings


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolutions(check_layer, floats, rng, op):
    (sizes, settings), (group, inputs, outputs) = sliding(rng), several(rng, 3, 1, 3)
    channels = (group * outputs, inputs) if op == "Conv" else (group * inputs, outputs)
    x, w = floats(2, group * inputs, *sizes), floats(*channels, *settings["kernel_shape"])
    check_layer(op, x, w, floats(group * outputs), group=group, **settings)


def test_pools(check_layer, floats, rng):
    sizes, settings = sliding(rng)
    x, flag = floats(2, 3, *sizes), rng.randint(0, 1)
    settings["ceil_mode"] = rng.randint(0, 1)
    check_layer("MaxPool", np.int8(x * 4), outputs=2, storage_order=flag, **settings)
    check_layer("LpPool", x, p=rng.randint(1, 3), **settings)
    if flag:
        settings.pop("dilations", None)
    check_layer("AveragePool", x, count_include_pad=flag, **settings)


@pytest.mark.parametrize("opset", [18, 22])
@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [1, 0, 0, 1]])
@pytest.mark.parametrize("sizes", [(5, 9), (9, 4), (4, 4), (2, 9)], ids=str)
def test_a_pool_wider_than_its_input(check_layer, floats, sizes, pads, opset):
    x, settings = (
        floats(2, 3, *sizes),
        {"kernel_shape": [7, 6], "strides": [4, 3], "pads": pads, "opset": opset},
    )
    check_layer("MaxPool", x, outputs=2, **settings)
    check_layer("LpPool", x, **settings)
    check_layer("AveragePool", x, **settings)
    check_layer("AveragePool", x, count_include_pad=1, **settings)


def test_a_wide_pool_of_symbolic_size_outside_onnx():
    builder = ox.GraphBuilder()
    x = builder.input("x", [1, 1, "n"])
    pooled = builder.node("y", "AveragePool", [x], kernel_shape=[4], strides=[4])
    model = ox.compile(builder.finish([pooled]))
    for length, means in (0, []), (3, [1]), (7, [1.5]), (8, [1.5, 5.5]):
        image = np.arange(length, dtype="f").reshape(1, 1, length)
        assert model.run([image])[0].tolist() == [[means]]
        assert np.asarray(ox.nn.avg_pool(ox.tensor(image), 4)).tolist() == [[means]]


def test_a_pool_keeps_a_plain_output_size(layer, floats):
    model = layer("MaxPool", floats(1, 1, 4), dynamic=True, kernel_shape=[2], strides=[2]).model
    assert str(ox.load(model).results[0]) == "float32[batch, 1, floordiv(size2, 2)]"


HALF = Fraction(1, 2)
COORDINATES = {
    "half_pixel": lambda x, old, new, scale: (x + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda x, old, new, scale: (x + HALF) / scale - HALF if new > 1 else 0,
    "half_pixel_symmetric": lambda x, old, new, scale: (old - new / scale) / 2 + (x + HALF) / scale - HALF,
    "asymmetric": lambda x, old, new, scale: x / scale,
    "tf_half_pixel_for_nn": lambda x, old, new, scale: (x + HALF) / scale,
    "align_corners": lambda x, old, new, scale: Fraction(x * (old - 1), max(new - 1, 1)),
}
ROUNDINGS = {
    "round_prefer_floor": lambda at: math.ceil(at - HALF),
    "round_prefer_ceil": lambda at: math.floor(at + HALF),
}


def nearest(transformation, rounding, old, new, scale):
    places = (ROUNDINGS[rounding](COORDINATES[transformation](x, old, new, scale)) for x in range(new))
    return [min(max(place, 0), old - 1) for place in places]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("transformation", COORDINATES)
def test_nearest_resize_decides_ties_exactly(node, transformation, rounding):
    settings = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    case = node("Resize", [np.zeros((2, 1), "f"), None, None, [1]], axes=[0], **settings)
    model = ox.compile(case.model)
    for old in range(1, 31):
        for new in range(1, 31):
            (y,) = model.run([np.arange(old, dtype="f")[:, None], np.int64([new])])
            assert y[:, 0].tolist() == nearest(transformation, rounding, old, new, Fraction(new, old))


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_ties_are_exact_where_the_aspect_ratio_is_kept(run, policy):
    x, sizes = np.float32(np.arange(28)[:, None] + np.zeros(14)), [50 if policy == "not_larger" else 5, 19]
    (y,) = run("Resize", x, None, None, sizes, keep_aspect_ratio_policy=policy)
    assert y[:, 0].tolist() == nearest("half_pixel", "round_prefer_floor", 28, 38, Fraction(19, 14))


@pytest.mark.parametrize(("rounding", "middle"), [("round_prefer_floor", 6), ("round_prefer_ceil", 7)])
def test_the_middle_of_a_symmetric_resize_is_a_tie_at_any_scale(node, rounding, middle):
    settings = {"coordinate_transformation_mode": "half_pixel_symmetric", "nearest_mode": rounding}
    x = np.arange(14, dtype="f")
    model = ox.compile(node("Resize", [x, None, np.float32([1])], **settings).model)
    for new in range(1, 60, 2):
        assert model.run([x, np.float32([(new + 0.3) / 14])])[0][new // 2] == middle


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(check_layer, floats, rng, mode):
    transformations = [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
    ]
    settings = {
        "coordinate_transformation_mode": rng.choice(transformations),
        "nearest_mode": rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        "antialias": int(mode != "nearest" and rng.random() < 0.3),
    }
    settings["exclude_outside"] = int(mode == "cubic" and rng.random() < 0.5)
    scales = np.float32([1, 1, *rng.choices([0.5, 0.7, 1.5, 2, 2.3], k=2)])
    wanted = rng.choice([[scales], [None, [2, 3, *several(rng, 2, 2, 20)]]])
    check_layer("Resize", floats(2, 3, *several(rng, 2, 4, 10)), None, *wanted, mode=mode, **settings)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_of_opset_10(check_layer, floats, mode):
    check_layer("Resize", floats(1, 2, 10, 5), np.float32([1, 1, 0.7, 2.5]), mode=mode, opset=10)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_pads_of_either_sign(check_layer, floats, mode):
    check_layer("Pad", floats(1, 2, 6, 7), [0, 0, -1, 2, 0, 0, 3, -2], mode=mode)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_a_grid_that_leaves_the_image(check_layer, floats, mode, padding, corners):
    x, grid = floats(2, 3, 4, 5), floats(2, 6, 7, 2) * 3
    check_layer("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners)


def test_a_large_region_makes_no_other_take_more_samples(node, floats):
    boxes = np.float32([[0, 0, 64, 64], *[[1, 1, 2, 3]] * 20])
    case = node("RoiAlign", [floats(1, 1, 64, 64), boxes, [0] * 21], opset=21)
    frugal = ox.compile(case.model, limits=ox.Limits(max_elements=4 * 64 * 64))  # Four corners a sample.
    assert ox.digest(frugal.run(case.feeds)[0]) == ox.digest(case.run()[0])


def test_regions_of_different_sizes(check_layer, floats):
    x, boxes = floats(2, 3, 9, 8), np.float32([[1, 2, 14, 9.5], [-4, 3, 5, 25], [4, 4, 4.5, 5]])
    check_layer("RoiAlign", x, boxes, [1, 0, 1], output_height=2, output_width=3, spatial_scale=0.5, opset=21)
    rois = np.float32(np.c_[[1, 0, 1], boxes])
    check_layer("MaxRoiPool", x, rois, pooled_shape=[2, 3], spatial_scale=0.5, opset=21)
