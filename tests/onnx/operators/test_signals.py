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
    "com.microsoft.CDist": ([(3, 40), (4, 40)], {"metric": "euclidean"}),
}
DIGESTS = {
    "DFT": "c7a9aebc60201754",
    "DFT by factors": "527c394c55c419a6",
    "DFT by a chirp": "ecf1731546e90290",
    "STFT": "2396c9a6acbf0a9a",
    "HannWindow": "4c52978bf2ad54b2",
    "HammingWindow": "cee2fcff8ec21583",
    "BlackmanWindow": "e088e2deb0fe5de6",
    "MelWeightMatrix": "3c5eb2c1f9e72ad9",
    "Det": "e28ce87d6523a435",
    "com.microsoft.CDist": "25884695eea1a43d",
}


@pytest.fixture
def made(node, draw):
    def make(case, **more):
        inputs, settings = CASES[case]
        inputs = [draw(*x) if isinstance(x, tuple) else x for x in inputs]
        return node(case.split()[0], inputs, opset=20, **settings, **more)

    return make


@pytest.mark.parametrize("case", CASES)
def test_a_composite_keeps_its_bits(made, case):
    (y,) = made(case).run_on("cpu")
    assert ox.digest(y)[:16] == DIGESTS[case]


@pytest.mark.parametrize("case", CASES)
def test_a_composite_of_constants_has_the_same_bits(made, case):
    (y,) = made(case, stored=range(len(CASES[case][0]))).run_on("cpu")
    assert ox.digest(y)[:16] == DIGESTS[case]


@pytest.mark.parametrize("length", [24, 520, 521])
def test_a_transform_is_as_exact_as_float32_can_be(layer, draw, length):
    x = draw(2, length, 2)
    (y,) = layer("DFT", x).run_on("cpu")
    exact = np.fft.fft(x[..., 0].astype("d") + 1j * x[..., 1])
    np.testing.assert_allclose(y, np.stack([exact.real, exact.imag], -1), rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances_agree_with_onnxruntime(like_onnxruntime, draw, metric):
    like_onnxruntime("com.microsoft.CDist", draw(3, 7), draw(4, 7), metric=metric)


def test_the_coefficients_of_a_transform_are_computed_once(node, draw):
    graph = ox.optimize(node("DFT", [draw(1, 512, 2)], symbolic=lambda _, shape: shape).model).graph
    assert {each.op for each in graph.nodes} <= {"cast", "reshape", "matmul"}
