"""A training step of a 784-512-512-10 network at batch 128, against eager PyTorch on the same threads.

A step is the forward pass, the cross-entropy loss, its gradient and an update by SGD.
"""

import argparse
import itertools
import statistics
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from timing import in_turn, speedup

import oxfuse as ox

WIDTHS = (784, 512, 512, 10)
BATCH = 128
# Small, so that thousands of steps on one batch never make PyTorch's gradients subnormal and slow.
RATE = 1e-4

Layers = list[tuple[Any, Any]]


def loss(layers: Layers, x: Any, labels: Any) -> Any:
    for weight, bias in layers[:-1]:
        x = ox.nn.relu(x @ weight + bias)
    weight, bias = layers[-1]
    return -ox.take_along_axis(ox.nn.log_softmax(x @ weight + bias), labels[:, None]).mean()


def step(layers: Layers, x: Any, labels: Any) -> tuple[Any, Layers]:
    value, gradients = ox.value_and_grad(loss)(layers, x, labels)
    return value, [(w - RATE * dw, b - RATE * db) for (w, b), (dw, db) in zip(layers, gradients)]


def with_oxfuse(layers: Layers, x: Any, labels: Any, threads: int) -> Callable[[], float]:
    compiled = ox.jit(step, threads=threads)

    def train() -> float:
        nonlocal layers
        value, layers = compiled(layers, x, labels)
        return float(value)

    return train


def with_pytorch(layers: Layers, x: Any, labels: Any, threads: int) -> Callable[[], float]:
    torch.set_num_threads(threads)
    modules = []
    for weight, bias in layers:
        linear = torch.nn.Linear(*weight.shape)
        linear.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
        modules += [linear, torch.nn.ReLU()]
    network = torch.nn.Sequential(*modules[:-1])
    optimizer = torch.optim.SGD(network.parameters(), lr=RATE)
    x, labels = torch.tensor(x), torch.tensor(labels)

    def train() -> float:
        optimizer.zero_grad()
        value = torch.nn.functional.cross_entropy(network(x), labels)
        value.backward()
        optimizer.step()
        return value.item()

    return train


def problem() -> tuple[Layers, Any, Any]:
    rng = np.random.default_rng(0)
    layers = [
        (rng.standard_normal((rows, columns), np.float32) * (2 / rows) ** 0.5, np.zeros(columns, np.float32))
        for rows, columns in itertools.pairwise(WIDTHS)
    ]
    return layers, rng.standard_normal((BATCH, WIDTHS[0]), np.float32), rng.integers(WIDTHS[-1], size=BATCH)


def print_profile(threads: int) -> None:
    layers, x, labels = problem()
    specs = [(ox.Spec(w.shape), ox.Spec(b.shape)) for w, b in layers]
    graph = ox.trace(step, specs, ox.Spec(x.shape), ox.Spec(labels.shape, labels.dtype))
    model, feeds = ox.compile(graph, threads=threads), [*itertools.chain(*layers), x, labels]
    print(min((model.profile(feeds) for _ in range(50)), key=lambda profile: profile.seconds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--profile", action="store_true", help="also show where oxfuse's time goes")
    arguments = parser.parse_args()
    slowest = np.inf
    print(f"{'threads':>7}{'oxfuse, ms':>12}{'PyTorch, ms':>13}{'speedup':>9}")
    for threads in arguments.threads:
        rivals = {"oxfuse": with_oxfuse(*problem(), threads), "pytorch": with_pytorch(*problem(), threads)}
        # Both must be doing the same work.
        np.testing.assert_allclose(*([train() for _ in range(10)] for train in rivals.values()), rtol=1e-5)
        ours, theirs = in_turn(rivals, arguments.rounds).values()
        ratio = speedup(ours, theirs)
        slowest = min(slowest, ratio)
        medians = [statistics.median(times) * 1e3 for times in (ours, theirs)]
        print(f"{threads:>7}{medians[0]:>12.2f}{medians[1]:>13.2f}{ratio:>9.2f}")
        if arguments.profile:
            print_profile(threads)
    return int(slowest < 1)


if __name__ == "__main__":
    sys.exit(main())
