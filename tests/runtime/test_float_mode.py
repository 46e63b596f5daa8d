"""The caller's floating-point mode changes no bit, and comes back."""

import pickle
import platform
from contextlib import contextmanager

import numpy as np
import pytest

import oxfuse as ox
from oxfuse._kernels import processor

# MXCSR on x86-64, and FPCR on ARM.
MODES = (
    {"flushing": 0x9FC0, "upwards": 0x5F80, "downwards": 0x3F80, "to zero": 0x7F80}
    if platform.machine() == "x86_64"
    else {"flushing": 1 << 24, "upwards": 1 << 22, "downwards": 2 << 22, "to zero": 3 << 22}
)
EXCEPTION_FLAGS = 0x3F
TINY = np.random.default_rng(0).standard_normal((5, 3), np.float32) * np.float32(1e-39)
NUMBERS = [[0.1, 1e-40, 16777217], [1 / 3, -1e-45, 0.7], [1, 2, 3]]
JSON = b"""{"format_version": 1, "inputs": [], "nodes": [], "outputs": ["c"],
    "constants": [{"name": "c", "dtype": "f32", "shape": [3], "values": [0.1, 1e-40, 0.7]}]}"""
FOLDED = """(float[5, 3] x) => (y) <float[3] a = {0.1, 1e-30, 7}, float[3] b = {3, 1e10, 0.3}> {
    c = Div(a, b)  s = Selu(x)  y = Add(s, c) }"""


def function(x):
    return ox.asarray(NUMBERS) / 3 + ox.sum(x * 0.7, axis=0) + ox.linspace(0.0, 1e-39, 3)


def builder_graph():
    b = ox.GraphBuilder()
    x = b.input("x", [3, 3], default=NUMBERS)
    z = b.node("z", "Sub", [x, b.constant("c", TINY[:3])])
    return b.finish([b.node("y", "LeakyRelu", [z], alpha=0.1)])


WAYS = {
    "folding": lambda source, backend: ox.compile(source, backend).run([TINY])[0],
    "passes": lambda source, backend: ox.compile(ox.optimize(source).graph, backend).run([TINY])[0],
    "pickle": lambda source, backend: pickle.loads(pickle.dumps(ox.compile(source, backend))).run([TINY])[0],
    "json": lambda source, backend: ox.compile(ox.load(JSON), backend).run()[0],
    "builder": lambda source, backend: ox.compile(builder_graph(), backend).run()[0],
    "numbers fed": lambda source, backend: ox.compile(builder_graph(), backend).run([NUMBERS])[0],
    "jit": lambda source, backend: ox.jit(function, backend=backend)(TINY),
    "number argument": lambda source, backend: ox.jit(lambda x, k: x * k, backend=backend)(TINY, 0.7),
    "gradient": lambda source, backend: ox.grad(lambda x: ox.sum(x * x * 0.3))(TINY),
    "lazy": lambda source, backend: (function(ox.tensor(TINY)) + ox.tensor(NUMBERS)).numpy(),
}


@contextmanager
def in_mode(mode):
    before = processor.enter_ieee_mode()
    processor.restore_mode(mode)
    try:
        yield
    finally:
        after = processor.enter_ieee_mode()
        processor.restore_mode(before)
    assert after & ~EXCEPTION_FLAGS == mode


@pytest.mark.parametrize("way", WAYS)
def test_no_mode_changes_a_bit(parse, backend, way):
    source, found = parse(FOLDED), set()
    for mode in MODES.values():
        with in_mode(mode):
            found.add(ox.digest(WAYS[way](source, backend)))
    assert found == {ox.digest(WAYS[way](source, backend))}


def test_the_mode_comes_back_after_an_error(parse, backend):
    source = parse("(float[3] x, int64[1] i) => (y) { y = Gather(x, i) }")
    with in_mode(MODES["flushing"]):
        with pytest.raises(ox.errors.InvalidModel):
            ox.compile(b"no model", backend)
        with pytest.raises(ox.errors.IndexOutOfRange):
            ox.compile(source, backend).run([[1, 2, 3], [3]])


def test_the_mode_in_which_oxfuse_is_imported_changes_no_bit(script):
    expected = ox.jit(lambda x: ox.log(x) + ox.sin(x) + ox.nn.gelu(x))(np.arange(1, 256) / 256)
    assert script("careless_import.py", str(MODES["upwards"])) == [ox.digest(expected)]


@pytest.mark.slow
def test_no_constant_depends_on_the_mode_of_its_import(script):
    # These hold a cost, a default tolerance and the odds of random graphs, which reach no result.
    harmless = ("oxfuse.backends.cpu.bytecode", "oxfuse.cli.", "oxfuse.testing.fuzz.")
    nearest = MODES["upwards"] & MODES["downwards"]
    expected = script("import_constants.py", str(nearest))
    assert any(line.startswith("oxfuse.ops.float64.coefficients ") for line in expected)
    for mode in (MODES["upwards"], MODES["downwards"] | MODES["flushing"]):
        changed = {line.split()[0] for line in set(script("import_constants.py", str(mode))) - set(expected)}
        assert not {name for name in changed if not name.startswith(harmless)}, "see `ieee_mode`"
