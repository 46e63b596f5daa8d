"""Products and convolutions of bytes at the edges of their tiles, and what AMX needs of the process."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.backends.cpu import CpuBackend


def codes(rng, dtype, *shape):
    return rng.integers(0, 256, shape, np.uint8).view(dtype)


@pytest.mark.parametrize("seed", range(40))
def test_random_products(on_each_isa, seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice([1, 6, 16, 17, 32, 33, 50, 230])
    depth = rng.choice([96, 100, 128, 188, 2052, 4100])
    cols = rng.choice([1, 8, 16, 24, 33, 48, 56, 64, 136])
    a, b = codes(rng, np.uint8, 2, rows, depth), codes(rng, np.int8, depth, cols)
    bias = rng.integers(-(2**31), 2**31, (rows, cols), np.int32)

    def finished(sums):
        return [sums, sums + bias, (sums + bias[0]).astype(np.float32) * np.float32(0.3)][seed % 3]

    def function(a, fed):
        return finished(ops.emit("matmul_bytes", a, fed if seed % 2 else ops.asarray(b)))

    left = ox.Spec([2, "rows" if seed % 3 == 0 else rows, depth], a.dtype)
    graph = ox.trace(function, left, ox.Spec(b.shape, b.dtype))
    on_each_isa(graph, [a, b], [finished((a.astype(float) @ b.astype(float)).astype(np.int32))])


@pytest.mark.parametrize("seed", range(24))
def test_random_convolutions(on_each_isa, seed):
    rng = np.random.default_rng(seed)
    groups, inputs, outputs, window = [
        (1, 3, 64, (7, 7)),
        (1, 12, 40, (3, 3)),
        (2, 64, 17, (3, 1)),
        (1, 100, 72, (1, 1)),
        (3, 68, 8, (2, 2)),
        (1, 256, 130, (3, 3)),
    ][seed % 6]
    x = codes(rng, np.uint8, 2, 13, 15, groups * inputs)
    constants = codes(rng, np.int8, *window, inputs, groups * outputs), x[0, 0, 0, 0], np.zeros(1, np.int8)
    geometry = {
        name: tuple(rng.integers(least, 3, count).tolist())
        for name, least, count in [("pads", 0, 4), ("strides", 1, 2), ("dilations", 1, 2)]
    }
    graph = ox.trace(
        lambda x: ops.emit("convolve_bytes", x, *map(ops.asarray, constants), groups=groups, **geometry),
        ox.Spec(x.shape, x.dtype),
    )
    on_each_isa(graph, [x])


def test_sums_wrap(on_each_isa):
    a, b = np.full((7, 1 << 16), 255, np.uint8), np.full((1 << 16, 8), -128, np.int8)
    graph = ox.trace(lambda a: ops.emit("matmul_bytes", a, ops.asarray(b)) - 10**7, ox.Spec(a.shape, a.dtype))
    on_each_isa(graph, [a], [np.full((7, 8), -255 * 128 * 2**16 - 10**7 + 2**32, np.int32)])


def test_threads_that_never_compiled_can_multiply_at_once():
    rng = np.random.default_rng(0)
    lefts, b = codes(rng, np.uint8, 32, 200, 512), codes(rng, np.int8, 512, 256)
    graph = ox.trace(lambda a: ops.emit("matmul_bytes", a, ops.asarray(b)), ox.Spec((200, 512), np.uint8))
    model = ox.compile(graph, threads=2)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda a: model.run([a])[0], lefts))
    np.testing.assert_array_equal(found, lefts.astype(float) @ b.astype(float))


# It prints whether the process may use tiles, before and after a product of bytes, and the sums.
WITH_A_SIGNAL_STACK = """
import ctypes, sys
import numpy as np, oxfuse as ox
from oxfuse import ops

libc, size, isa = ctypes.CDLL(None), int(sys.argv[1]), sys.argv[2]
stack = ctypes.create_string_buffer(size)
assert libc.sigaltstack((ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, size), None) == 0

def permitted():
    states = ctypes.c_uint64()
    assert libc.syscall(158, 0x1022, ctypes.byref(states)) == 0  # arch_prctl(ARCH_GET_XCOMP_PERM)
    return bool(states.value >> 18 & 1)

a, b = np.ones((40, 128), np.uint8), np.ones((128, 32), np.int8)
ox.jit(lambda x: x @ x.T, isa=isa)(a.astype(np.float32))
before = permitted()
sums = ox.jit(lambda a: ops.emit("matmul_bytes", a, ops.asarray(b)), isa=isa)(a)
print(before, permitted(), *np.unique(sums))
"""


@pytest.mark.skipif("amx" not in CpuBackend.isas, reason="needs AMX")
@pytest.mark.parametrize(
    ("size", "isa", "permitted"), [(1 << 16, "amx", True), (8192, "amx", False), (1 << 16, "avx512", False)]
)
def test_tiles_are_requested_on_need_and_may_be_refused(size, isa, permitted):
    printed = subprocess.check_output([sys.executable, "-c", WITH_A_SIGNAL_STACK, str(size), isa], text=True)
    assert printed.split() == ["False", str(permitted), "128"]
