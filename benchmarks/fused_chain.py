"""Eight elementwise operations on 16M floats: fused on one thread, and one at a time in NumPy.

python benchmarks/fused_chain.py [--isa NAME] [--rounds N]
"""

import argparse
import statistics

import numpy as np
from timing import in_turn, speedup

import oxfuse as ox

SIZE = 1 << 24


def chain(xp, x):
    return xp.sqrt(xp.abs(xp.maximum(x * 1.5 + 0.25, -1.0) * x - 2.0)) / 3.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isa")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    data = np.random.default_rng(0).standard_normal(SIZE, np.float32)
    x = ox.tensor(data)

    def realized() -> ox.Tensor:
        result = chain(ox, x)
        ox.realize(result, threads=1, isa=arguments.isa)
        return result

    assert ox.digest(realized().numpy()) == ox.digest(chain(np, data))
    rivals = {
        "NumPy": lambda: chain(np, data),
        "record and realize": realized,
        "the same, and a copy with .numpy()": lambda: realized().numpy(),
    }
    times = in_turn(rivals, arguments.rounds)
    for name, seconds in times.items():
        print(f"{name}: {statistics.median(seconds) * 1e3:.1f} ms, {speedup(seconds, times['NumPy']):.2f}x")


if __name__ == "__main__":
    main()
