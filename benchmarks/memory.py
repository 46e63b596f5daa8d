"""Resident memory. Each part runs in a process of its own, and fails if it grows or keeps too much."""

import argparse
import multiprocessing
import resource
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


def product_model(size: int) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f"{HEADER} m (float[n,{size}] x) => (y) {{ y = MatMul(x, w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((size, size), np.float32), "w"))
    return model


def cycles() -> Step:
    """Compile, run and drop a product with 4 MB of weights in a file."""
    folder = tempfile.TemporaryDirectory()
    onnx.save(product_model(1024), Path(folder.name, "model.onnx"))
    return lambda _: ox.compile(Path(folder.name, "model.onnx")).run([np.ones((64, 1024), np.float32)])


def jit_batches() -> Step:
    """One weight of 25 MB, at a new batch size each time."""
    weight = np.ones((2500, 2500), np.float32)
    function = ox.jit(lambda x: x @ weight)
    return lambda i: function(np.ones((i + 1, 2500), np.float32))


def dropped_tensors() -> Step:
    """Compute and drop a lazy tensor of 16 MB, each of another shape and with an intermediate as large."""

    def step(i: int) -> None:
        x = ox.tensor(np.ones((2000 + i, 2000), np.float32))
        ox.sum(ox.cumulative_sum(x, axis=0) * 2, axis=1).numpy()

    return step


def huge_request() -> Step:
    """The second of some small requests needs an arena of 400 MB."""
    model = ox.compile(ox.trace(lambda x: ox.sum(ox.cumulative_sum(x @ x.T, axis=0)), ox.Spec(["n", 64])))
    return lambda i: model.run([ROWS if i == 1 else ROWS[:8]])


def live_models() -> Step:
    """Load, run and keep a model with 16 KB of external data, under a limit of 1,024 file descriptors."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    folder, models = tempfile.TemporaryDirectory(), []

    def step(i: int) -> None:
        path = Path(folder.name, f"{i}.onnx")
        onnx.save(product_model(64), path, save_as_external_data=True, location=f"{i}.data")
        models.append(ox.compile(path))
        models[-1].run([ROWS[:8]])

    return step


PARTS = {
    part.__name__: (part, count)
    for count, parts in {
        100_000: [runs, refusals],
        10_000: [shapes, reference_shapes, jit_shapes, lazy_shapes, symbols, late_plans],
        1_100: [live_models],
        1_000: [cycles],
        30: [jit_batches, dropped_tensors],
        4: [huge_request],
    }.items()
    for part in parts
}
# These may keep so many megabytes more than before their first step, in place of MAX_GROWTH_MB.
MAX_KEPT_MB = {"jit_batches": 75, "dropped_tensors": 100, "huge_request": 10, "live_models": 150}


def measure(name: str) -> list[float]:
    """Megabytes before the first step, and after each quarter."""
    part, count = PARTS[name]
    step, process = part(), psutil.Process()
    sizes = [process.memory_info().rss / 1e6]
    for quarter in range(4):
        for i in range(count * quarter // 4, count * (quarter + 1) // 4):
            step(i)
        sizes.append(process.memory_info().rss / 1e6)
    return sizes


def grew(name: str, sizes: list[float]) -> bool:
    if name in MAX_KEPT_MB:
        return sizes[4] - sizes[0] > MAX_KEPT_MB[name]
    return sizes[4] - sizes[2] > MAX_GROWTH_MB


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    names, grown = parser.parse_args().parts or list(PARTS), []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, sizes in zip(names, pool.map(measure, names)):
            print(f"{name} × {PARTS[name][1]:,}: {', '.join(f'{size:.1f}' for size in sizes)} MB")
            if grew(name, sizes):
                grown.append(name)
    sys.exit(f"memory grew in {', '.join(grown)}" if grown else 0)
