"""What a server holds: each way of calling oxfuse, made afresh so that it has yet to fill its caches."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import oxfuse as ox

WEIGHTS = np.random.default_rng(0).standard_normal((96, 200), np.float32)
LAYER = "(float[n, 96] x) => (float[n, 200] y) { p = MatMul(x, w)  y = Softmax(p) }"
LOOP = """(float[n, 96] x) => (y) <int64 three = {3}, bool yes = {1}> {
    y = Loop(three, yes, x) <body = step (int64 i, bool go, float[n, 96] a) => (bool on, float[n, 96] b) {
        on = Identity(go)  t = Tanh(a)  b = Add(a, t) }> }"""
AXES = "(float[n, 96] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }"
SHARED_NAME = "(float[n, 96] x, float[n, 96] z) => (y) { y = Concat <axis = 0> (x, z) }"


@pytest.fixture(params=["cpu", "reference"])
def backend(request):
    return request.param


@pytest.fixture
def layer(parse):
    model = parse(LAYER)
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    return model


@pytest.fixture
def rows():
    """Inputs of many lengths."""
    return [np.random.default_rng(n).standard_normal((n, 96), np.float32) for n in (1, 2, 7, 30, 65, 300)]


@pytest.fixture(params=["cpu", "reference", "session", "loop", "late axes", "second plan", "jit", "lazy"])
def service(request, layer, parse):
    """Makes a function from rows to an array."""

    def model(source, others=lambda x: [], **options):
        compiled = ox.compile(source, threads=2, **options)
        return lambda x: compiled.run([x, *others(x)])[0]

    def session():
        made = ox.InferenceSession(layer.SerializeToString())
        return lambda x: made.run(None, {"x": x})[0]

    return {
        "cpu": lambda: model(layer),
        "reference": lambda: model(parse(LOOP), backend="reference"),
        "session": session,
        "loop": lambda: model(parse(LOOP)),
        "late axes": lambda: model(parse(AXES), lambda x: [[len(x) % 2]]),
        "second plan": lambda: model(parse(SHARED_NAME), lambda x: [x[:2]]),
        "jit": lambda: ox.jit(lambda x: ox.tanh(x @ WEIGHTS), cache_size=4),
        "lazy": lambda: lambda x: ox.exp(ox.tensor(x) @ WEIGHTS / 3).numpy(),
    }[request.param]


@pytest.fixture
def script():
    """Runs a file of scripts/ in a process of its own, which must end quietly, and gives its lines."""

    def run(name, *arguments):
        command = [sys.executable, Path(__file__).parent / "scripts" / name, *arguments]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        assert (ended.returncode, ended.stderr) == (0, "")
        return ended.stdout.splitlines()

    return run
