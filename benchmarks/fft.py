"""`ox.fft` on one thread beside NumPy's, and the time to trace and compile each length.

python benchmarks/fft.py [--rounds N]
"""

import argparse
import statistics
import time
from functools import partial

import numpy as np
from timing import in_turn, speedup

import oxfuse as ox

CASES = [
    ("fft", (4096,), "complex128"),
    ("fft", (4096,), "complex64"),
    ("fft", (65536,), "complex128"),
    ("fft", (65536,), "complex64"),
    ("fft", (10007,), "complex128"),
    ("rfft", (4096,), "float64"),
    ("fft", (1000, 16), "complex64"),
]


def lazily(function, x: ox.Tensor) -> None:
    ox.realize(function(x), threads=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    ox.jit(ox.fft.fft)(np.ones(2))  # The imports are not part of any length's time.
    print("| Transform | Compile | NumPy | jit | Speed | Lazy speed |\n|---|---|---|---|---|---|")
    for name, shape, dtype in CASES:
        real, imag = np.random.default_rng(0).standard_normal((2, *shape))
        x = (real + 1j * imag if "complex" in dtype else real).astype(dtype)
        ours, theirs = getattr(ox.fft, name), getattr(np.fft, name)
        jitted, start = ox.jit(ours, threads=1), time.perf_counter()
        found = jitted(x)
        first_call = time.perf_counter() - start
        np.testing.assert_allclose(found, theirs(x), atol=1e3 * np.finfo(dtype).eps * shape[-1] ** 0.5)
        rivals = {
            "NumPy": partial(theirs, x),
            "jit": partial(jitted, x),
            "lazy": partial(lazily, ours, ox.tensor(x)),
        }
        times = in_turn(rivals, rounds)
        cells = [f"{statistics.median(times[rival]) * 1e6:,.0f} µs" for rival in ("NumPy", "jit")]
        cells += [f"{speedup(times[rival], times['NumPy']):.2f}x" for rival in ("jit", "lazy")]
        print(f"| {name} {dtype}{list(shape)} | {first_call:.2f} s | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
