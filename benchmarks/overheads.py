"""The costs around the arithmetic: one call, a new length, compiling, and products against the peak."""

import argparse
import statistics
import time
import tracemalloc
from functools import partial

import model_zoo
import numpy as np
import onnx.parser
from peak import peak_rival
from runtimes import onnxruntime
from timing import in_turn, speedup

import oxfuse as ox

THREE_NODES = """<ir_version: 10, opset_import: ["" : 20]>
    tiny (float[1,4] x) => (float[1,2] y) <float[4,2] w = {1, 2, 3, 4, 5, 6, 7, 8}, float[2] b = {1, 2}>
    { p = MatMul(x, w)  q = Add(p, b)  y = Relu(q) }"""
# Rows, depth and columns.
PRODUCTS = [
    (128, 384, 384),
    (128, 384, 1536),
    (128, 1536, 384),
    (197, 768, 3072),
    (197, 3072, 768),
    (2048, 768, 768),
]


def one_call() -> None:
    source, feeds = (
        onnx.parser.parse_model(THREE_NODES).SerializeToString(),
        {"x": np.ones((1, 4), np.float32)},
    )
    rivals = {
        "ours": partial(ox.compile(source, threads=1).run, feeds),
        "theirs": partial(onnxruntime(source, 1), feeds),
    }
    ours, theirs = in_turn(rivals, 9).values()
    ratio = speedup(ours, theirs)
    print(f"three nodes: {statistics.median(ours) * 1e6:.1f} µs, {ratio:.2f}× ONNX Runtime's speed")


def new_length() -> None:
    model, costs = ox.compile(model_zoo.path("minilm"), threads=1), []
    for length in range(101, 141, 2):
        feeds, times = model_zoo.feeds("minilm", 1, length), []
        for _ in range(6):
            start = time.perf_counter()
            model.run(feeds)
            times.append(time.perf_counter() - start)
        costs.append(times[0] - statistics.median(times[1:]))
    print(f"MiniLM's first run at a new length: {statistics.median(costs) * 1e3:+.2f} ms")


def _compile_layers(count: int) -> None:
    b = ox.GraphBuilder()
    x, w = b.input("x", ["n", 8]), b.constant("w", np.eye(8, dtype=np.float32))
    for i in range(count // 4):
        y = b.node(f"t{i}", "Transpose", [b.node(f"p{i}", "MatMul", [x, w])], perm=[0, 1])
        x = b.node(f"a{i}", "Add", [x, b.node(f"h{i}", "Tanh", [y])])
    ox.compile(b.finish([x]))


def compiling() -> None:
    for count in (10_000, 100_000):
        start = time.perf_counter()
        _compile_layers(count)
        seconds = time.perf_counter() - start
        tracemalloc.start()
        _compile_layers(count)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        print(f"{count} nodes: {seconds:.2f} s and {megabytes:.0f} MB to build and compile")
        tracemalloc.stop()


def products() -> None:
    rng = np.random.default_rng(0)
    peak, peak_flops = peak_rival()
    for dtype, (m, k, n) in [*(("float32", shape) for shape in PRODUCTS), ("float64", PRODUCTS[1])]:
        x, w = rng.standard_normal((m, k), dtype), rng.standard_normal((k, n), dtype)
        model = ox.compile(ox.trace(lambda x, w=w: x @ w, ox.Spec(x.shape, dtype)), threads=1)
        ours, best = in_turn({"ours": partial(model.run, [x]), "peak": peak}, 7).values()
        share = speedup(ours, best) * 2 * m * k * n / peak_flops * x.itemsize / 4
        rate = 2 * m * k * n / statistics.median(ours) / 1e9
        print(f"{dtype} {m}×{k}×{n}: {rate:.0f} GFLOP/s, {share:.0%} of the peak")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (one_call, new_length, compiling, products)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    for name in parser.parse_args().parts or parts:
        parts[name]()
