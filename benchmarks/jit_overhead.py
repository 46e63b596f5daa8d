"""What a repeated call of a jitted function costs beyond `run` on the same graph."""

import argparse
import statistics
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from timing import in_turn

import oxfuse as ox

BUDGET = 15e-6


def plain(x: Any, w: Any, b: Any) -> Any:
    return ox.nn.relu(x @ w + b)


def nested(x: Any, layer: dict[str, Any], *, scale: Any) -> Any:
    y = plain(x, layer["w"], layer["b"])
    return {"y": y * scale, "both": (y, x)}


def cases() -> dict[str, dict[str, Callable[[], object]]]:
    x, w, b = (np.ones(shape, np.float32) for shape in ((4, 8), (8, 8), (8,)))
    specs = ox.Spec(["n", 8]), ox.Spec([8, 8]), ox.Spec([8])
    model = ox.compile(ox.trace(plain, *specs), threads=1)
    by_shape, by_specs = ox.jit(plain, threads=1), ox.jit(plain, *specs, threads=1)

    graph = ox.trace(lambda x, w, b, scale: nested(x, {"w": w, "b": b}, scale=scale), *specs, ox.Spec([]))
    flat, scale = ox.compile(graph, threads=1), np.array(0.5, np.float32)
    tree = ox.jit(nested, threads=1)
    return {
        "three arrays": {"jit": lambda: by_shape(x, w, b), "run": lambda: model.run([x, w, b])},
        "symbolic specs": {"jit": lambda: by_specs(x, w, b), "run": lambda: model.run([x, w, b])},
        "dicts and a float": {
            "jit": lambda: tree(x, {"w": w, "b": b}, scale=0.5),
            "run": lambda: flat.run([x, w, b, scale]),
        },
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    worst = 0.0
    print(f"{'arguments':<20}{'run, µs':>10}{'jit, µs':>10}{'extra, µs':>11}")
    for name, rivals in cases().items():
        times = in_turn(rivals, rounds)
        run, jit = (statistics.median(times[rival]) for rival in ("run", "jit"))
        extra = statistics.median(ours - base for ours, base in zip(times["jit"], times["run"]))
        print(f"{name:<20}{run * 1e6:>10.1f}{jit * 1e6:>10.1f}{extra * 1e6:>11.1f}")
        worst = max(worst, extra)
    return int(worst >= BUDGET)


if __name__ == "__main__":
    sys.exit(main())
