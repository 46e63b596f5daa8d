"""Prints the table of docs/accuracy.md: certified bounds beside the errors and ranges that they hold."""

import numpy as np

import oxfuse as ox
from oxfuse import evidence
from oxfuse.evidence.bounds import Enclosure, enclose
from oxfuse.evidence.bounds.intervals import Interval

NETWORKS = 10
SAMPLES = 1000


def network(rng, width, depth):
    """Its graph, and the same in NumPy."""
    layers = [
        (np.float32(rng.normal(0, (2 / width) ** 0.5, (width, width))), np.float32(rng.normal(0, 0.1, width)))
        for _ in range(depth)
    ]

    def forward(x, maximum=np.maximum):
        for weights, bias in layers:
            x = maximum(x @ weights + bias, 0)
        return x

    return ox.trace(lambda x: forward(x, ox.maximum), ox.Spec(["rows", width], "float32", "x")), forward


def figures(seed, width, depth):
    rng = np.random.default_rng(seed)
    graph, forward = network(rng, width, depth)
    x = np.float32(rng.uniform(-1, 1, (1, width)))
    (point,) = evidence.analyze(graph, {"x": x})
    (no_width,) = evidence.analyze(graph, {"x": {"lo": x, "hi": x}})
    lo, hi = np.float64(x) - 0.01, np.float64(x) + 0.01
    (box,) = evidence.analyze(graph, {"x": {"lo": lo, "hi": hi}})
    (plain,) = enclose(graph, [Enclosure.between(Interval(lo, hi), x.dtype)])
    error = abs(forward(np.float64(x)) - point.values)
    sampled = np.ptp(forward(rng.uniform(lo, hi, (SAMPLES, width))), axis=0, keepdims=True)
    live = point.values > 0
    return [
        np.median(point.bounds[live] / error[live]),
        np.median((no_width.hi - no_width.lo)[live]),
        *(np.median((y.hi - y.lo)[live] / sampled[live]) for y in (box, plain)),
    ]


print("| ReLU network | Point: bound / error | No width: range | ±0.01: range / sampled | Intervals alone |")
print("|---|---|---|---|---|")
for width, depth in [(16, 1), (16, 6), (16, 24), (384, 6)]:
    point, no_width, box, plain = np.median([figures(seed, width, depth) for seed in range(NETWORKS)], axis=0)
    print(f"| {width} wide, {depth} deep | {point:.2f} | {no_width:.1g} | {box:.3g} | {plain:.3g} |")
