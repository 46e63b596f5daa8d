"""Resident memory over long use. Each part runs in a process of its own, and fails if it keeps growing."""

import argparse
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx.parser
import psutil

import oxfuse as ox

Step = Callable[[int], object]

# Over the second half of a part. The first half fills the caches.
MAX_GROWTH_MB = 2
WEIGHTS = np.ones((64, 64), np.float32)
ROWS = np.ones((10_000, 64), np.float32)
HEADER = '<ir_version: 10, opset_import: ["" : 20]>'


def layer(x):
    return ox.nn.softmax(ox.tanh(x @ WEIGHTS) + 1)


def runs() -> Step:
    model = ox.compile(ox.trace(layer, ox.Spec(["n", 64])))
    return lambda _: model.run([ROWS[:8]])


def shapes(backend: str = "cpu") -> Step:
    model = ox.compile(ox.trace(lambda x: ox.nonzero(ox.tanh(x) + 1)[0], ox.Spec(["a", "b"])), backend)
    return lambda i: model.run([np.ones((100 - i % 100, 100 - i // 100), np.float32)])


def reference_shapes() -> Step:
    return shapes("reference")


def jit_shapes() -> Step:
    function = ox.jit(lambda x: x * 2 + 1)
    return lambda i: function(ROWS[: i + 1, 0])


def lazy_shapes() -> Step:
    return lambda i: (ox.tensor(ROWS[: i + 1, 0]) * i + 1).numpy()


def symbols() -> Step:
    return lambda i: ox.compile(ox.trace(lambda x: ox.concat([x, x]) + 1, ox.Spec([f"n{i}"]))).run([[1]])


def late_plans() -> Step:
    """Each list of axes, among many more than are kept, compiles a plan."""
    text = "m (float[1,1,1,1,1,1,1,1] x, int64[n] axes) => (y) { y = ReduceSum(x, axes) }"
    model = ox.compile(onnx.parser.parse_model(f"{HEADER} {text}"))
    return lambda i: model.run([np.ones([1] * 8, np.float32), [a for a in range(8) if i >> a & 1]])


def refusals() -> Step:
    model = ox.compile(ox.trace(layer, ox.Spec(["n", 64])))

    def step(i: int) -> None:
        with suppress(ox.errors.InputShape):
            model.run([ROWS[: i % 5000, :9]])

    return step


def cycles() -> Step:
    """Compile, run and drop a product with 4 MB of weights in a file."""
    model = onnx.parser.parse_model(f"{HEADER} m (float[n,1024] x) => (y) {{ y = MatMul(x, w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1024, 1024), np.float32), "w"))
    folder = tempfile.TemporaryDirectory()
    onnx.save(model, Path(folder.name, "model.onnx"))
    return lambda _: ox.compile(Path(folder.name, "model.onnx")).run([np.ones((64, 1024), np.float32)])


PARTS = {
    part.__name__: (part, count)
    for count, parts in {
        100_000: [runs, refusals],
        10_000: [shapes, reference_shapes, jit_shapes, lazy_shapes, symbols, late_plans],
        1_000: [cycles],
    }.items()
    for part in parts
}


def measure(name: str) -> list[float]:
    """Megabytes after each quarter."""
    part, count = PARTS[name]
    step, sizes = part(), []
    for i in range(count):
        step(i)
        if (i + 1) % (count // 4) == 0:
            sizes.append(psutil.Process().memory_info().rss / 1e6)
    return sizes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    names, grown = parser.parse_args().parts or list(PARTS), []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, sizes in zip(names, pool.map(measure, names)):
            print(f"{name} × {PARTS[name][1]:,}: {', '.join(f'{size:.1f}' for size in sizes)} MB")
            grown += [name] * (sizes[3] - sizes[1] > MAX_GROWTH_MB)
    sys.exit(f"memory grew in {', '.join(grown)}" if grown else 0)
