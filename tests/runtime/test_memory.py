"""What is kept, counted in objects. benchmarks/memory.py measures the resident size of long runs."""

import gc
import os
import sys
import weakref

import numpy as np
import onnx
import pytest

import oxfuse as ox
from oxfuse.backends.executable import BINDING_CACHE_SIZE


def growth(step, warm, count):
    """How many more of Python's blocks are in use after `count` steps than before them."""
    for number in range(warm + count):
        if number == warm:
            gc.collect()
            before = sys.getallocatedblocks()
        step(number)
    gc.collect()
    return sys.getallocatedblocks() - before


@pytest.mark.slow
def test_runs_leave_nothing_behind(service, rows):
    call = service()
    assert growth(lambda _: call(rows[0]), 100, 400) < 200


def test_only_so_many_shapes_are_remembered(backend):
    model = ox.compile(ox.trace(lambda x: ox.nonzero(x)[0] + 1, ox.Spec(["n"])), backend)
    assert growth(lambda n: model.run([np.ones(300 + n, "f")]), BINDING_CACHE_SIZE, 400) < 200


def test_a_dropped_model_goes_at_once_and_closes_its_file(layer, backend, rows, tmp_path):
    onnx.save(layer, path := tmp_path / "layer.onnx")
    gc.collect()
    gc.disable()
    try:
        descriptors = len(os.listdir("/dev/fd"))  # noqa: PTH208
        model = ox.compile(path, backend)
        model.run(rows[:1])
        alive = weakref.ref(model)
        del model
        assert (alive(), len(os.listdir("/dev/fd"))) == (None, descriptors)  # noqa: PTH208
    finally:
        gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.slow
def test_failing_to_allocate_is_an_error_and_the_model_still_works(parse, backend, script, tmp_path):
    model = parse("(float[1, 4096] x) => (y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((4096, 5000), "f"), "w"))
    onnx.save(model, path := tmp_path / "large.onnx")
    assert script("capped.py", backend, path) == ["[ 5. 10.]"]
