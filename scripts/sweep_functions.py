"""Checks the kernels' float32 functions (rule 6) against the reference on every input.

With --backend it checks that backend against the fastest of those kernels, which takes minutes, not hours.
"""

import argparse
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np

import oxfuse as ox
from oxfuse._kernels import functions as kernels
from oxfuse._kernels.processor import instruction_sets
from oxfuse.numerics import functions as reference

CHUNK = 1 << 21


def on_cpu(isa: str, name: str, x: np.ndarray) -> np.ndarray:
    y = np.empty_like(x)
    kernels.evaluate(isa, name, x, y)
    return y


@cache
def compiled(backend: str, name: str) -> ox.Model:
    return ox.compile(ox.trace(getattr(ox, name), ox.Spec(["n"])), backend, strict=True)


def mismatches(name: str, isas: Sequence[str], backend: str | None, patterns: range) -> list[list[int]]:
    """For the backend, or else for each instruction set, the bits of the inputs that it gets wrong."""
    bits = np.arange(len(patterns), dtype=np.uint32) * np.uint32(patterns.step) + np.uint32(patterns.start)
    x = bits.view(np.float32)
    if backend:
        expected, results = on_cpu(isas[-1], name, x), compiled(backend, name).run([x])
    else:
        expected, results = reference.evaluate(name, x), [on_cpu(isa, name, x) for isa in isas]
    return [
        bits[(y.view(np.uint32) != expected.view(np.uint32)) & ~(np.isnan(y) & np.isnan(expected))].tolist()
        for y in results
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", help="default: all")
    parser.add_argument("--isa", action="append", choices=instruction_sets(), help="default: all")
    parser.add_argument("--backend", help="such as cuda")
    parser.add_argument("--jobs", type=int, default=1, help="processes to use")
    parser.add_argument("--stride", type=int, default=1, help="check one input in this many")
    options = parser.parse_args()
    if unknown := set(options.functions) - set(reference.FUNCTIONS):
        parser.error(f"unknown functions: {', '.join(sorted(unknown))}")
    if options.jobs < 1 or options.stride < 1:
        parser.error("--jobs and --stride must be positive")

    isas = options.isa or instruction_sets()
    checked = [options.backend] if options.backend else isas
    patterns = range(0, 1 << 32, options.stride)
    chunks = [patterns[start : start + CHUNK] for start in range(0, len(patterns), CHUNK)]
    failed = False
    with ProcessPoolExecutor(options.jobs) as pool:
        for name in options.functions or reference.FUNCTIONS:
            counts, examples = dict.fromkeys(checked, 0), dict.fromkeys(checked, "")
            for found in pool.map(partial(mismatches, name, isas, options.backend), chunks):
                for isa, wrong in zip(checked, found):
                    counts[isa] += len(wrong)
                    if wrong and not examples[isa]:
                        examples[isa] = f", first at bits {wrong[0]:#010x}"
                        failed = True
            for isa in checked:
                print(f"{name:6} {isa:9} {counts[isa]} wrong of {len(patterns)}{examples[isa]}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
