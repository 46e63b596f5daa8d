"""Fourier transforms, their windows, and other composites in float64."""

import numpy as np
import pytest

import oxfuse as ox

# An input is a shape to draw, or is given as it is. The three lengths are transformed by three methods.
CASES = {
    "DFT": ([(2, 24, 2)], {}),
    "DFT by factors": ([(2, 520, 1)], {"onesided": 1}),
    "DFT by a chirp": ([(1, 521, 2)], {"inverse": 1}),
    "STFT": ([(2, 60, 1), 8, (16,)], {}),
    "HannWindow": ([11], {}),
    "HammingWindow": ([11], {"periodic": 0}),
    "BlackmanWindow": ([11], {}),
    "MelWeightMatrix": ([5, 64, 8000, np.float32(20), np.float32(3900)], {}),
    "Det": ([(3, 4, 4)], {}),
    "com.microsoft.Inverse": ([(3, 4, 4)], {}),
    "com.microsoft.CDist": ([(3, 40), (4, 40)], {"metric": "euclidean"}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_composite_keeps_its_bits_also_when_it_is_folded(node, draw, case):
    (given, settings), op = CASES[case], case.split()[0]
    inputs = [draw(*x) if isinstance(x, tuple) else x for x in given]
    (y,) = node(op, inputs, opset=20, **settings).check_pinned()
    (folded,) = node(op, inputs, opset=20, stored=range(len(inputs)), **settings).run_on("cpu")
    assert ox.digest(folded) == ox.digest(y)


@pytest.mark.parametrize("bands", [0, 1, 2, 40])
@pytest.mark.parametrize(("lower", "upper"), [(20, 3900), (0, 300), (-300, 9000), (3000, 100)])
def test_every_element_of_a_mel_matrix_follows_its_triangle(node, bands, lower, upper):
    inputs = [bands, 64, 8000, np.float32(lower), np.float32(upper)]
    (y,) = node("MelWeightMatrix", inputs, opset=20).run_on("cpu")
    mels = np.linspace(np.log1p(lower / 700), np.log1p(upper / 700), bands + 2, endpoint=False)
    corners = np.floor(np.expm1(mels) * 700 * 65 / 8000).astype(int)
    expected = np.zeros((33, bands), np.float32)
    for row, band in np.ndindex(expected.shape):
        left, peak, right = corners[band : band + 3]
        if left < row < right or row == peak:
            edge = left if row < peak else right
            expected[row, band] = 1 if row == peak else (row - edge) / (peak - edge)
    np.testing.assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize("length", [24, 520, 521])
def test_a_transform_is_as_exact_as_float32_can_be(layer, draw, length):
    x = draw(2, length, 2)
    (y,) = layer("DFT", x).run_on("cpu")
    exact = np.fft.fft(x[..., 0].astype("d") + 1j * x[..., 1])
    np.testing.assert_allclose(y, np.stack([exact.real, exact.imag], -1), rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances_agree_with_onnxruntime(like_onnxruntime, draw, metric):
    like_onnxruntime("com.microsoft.CDist", draw(3, 7), draw(4, 7), metric=metric)


@pytest.mark.parametrize("features", [1, 2, 3, 7, 9, 16, 17])
def test_distances_are_sums_at_any_number_of_features(node, features):
    a, b = np.random.default_rng(0).normal(size=(2, 9, features))
    (y,) = node("com.microsoft.CDist", [a, b]).run_on("cpu")
    assert ox.digest(y) == ox.digest(ox.jit(lambda a, b: ox.sum(ox.square(a[:, None] - b), -1))(a, b))


def test_a_large_determinant_keeps_its_bits_and_takes_no_more_nodes(node):
    small, large = (node("Det", [np.random.default_rng(0).integers(-9, 9, (3, n, n)) / 7]) for n in (23, 90))
    assert ox.digest(small.run_on("cpu")[0]).startswith("e88da1fab000278e")
    assert len(ox.load(large.model).nodes) == len(ox.load(small.model).nodes)


def test_the_coefficients_of_a_transform_are_computed_once(node, draw):
    graph = ox.optimize(node("DFT", [draw(1, 512, 2)], symbolic=lambda _, shape: shape).model).graph
    assert {each.op for each in graph.nodes} <= {"cast", "reshape", "matmul"}
