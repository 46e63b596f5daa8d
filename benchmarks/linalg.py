"""`ox.linalg` on one thread, beside NumPy's LAPACK.

python benchmarks/linalg.py [WORD ...]    # only the cases whose names have one of the words
"""

import os
import statistics
import sys
from functools import partial

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from timing import in_turn, speedup

import oxfuse as ox


def cases():
    """Each has a function's name, a description and the operands."""
    rng = np.random.default_rng(0)
    large, middling = rng.normal(size=(512, 512)), rng.normal(size=(256, 256))
    yield "solve", "512", [large, large[0]]
    yield "cholesky", "512", [large @ large.T + np.eye(512)]
    yield "qr", "512", [large]
    yield "eigh", "256", [middling + middling.T]
    yield "svd", "256", [middling]
    yield "solve", "10,000 of 4 x 4", [rng.normal(size=(10_000, 4, 4)), rng.normal(size=(10_000, 4, 1))]
    yield "inv", "512", [large]
    yield "eig", "128", [middling[:128, :128]]


def main(words):
    print(f"{'':32}{'oxfuse':>12}{'NumPy':>12}{'speed':>8}")
    for function, size, operands in cases():
        for dtype in ("float64", "float32"):
            name, given = f"{function} {size} {dtype}", [x.astype(dtype) for x in operands]
            if words and not any(word in name for word in words):
                continue
            ours, theirs = ox.jit(getattr(ox.linalg, function), threads=1), getattr(np.linalg, function)
            times = in_turn({"ours": partial(ours, *given), "theirs": partial(theirs, *given)}, rounds=3)
            shown = "".join(f"{statistics.median(each) * 1e3:9.2f} ms" for each in times.values())
            print(f"{name:32}{shown}{speedup(*times.values()):7.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:])
