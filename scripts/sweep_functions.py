"""Checks the kernels' float32 functions (rule 6) against the reference on every input."""

import argparse
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from oxfuse._kernels import functions as kernels
from oxfuse._kernels.processor import instruction_sets
from oxfuse.numerics import functions as reference

CHUNK = 1 << 20


def mismatches(name: str, isas: Sequence[str], patterns: range) -> list[list[int]]:
    """For each instruction set, the bit patterns of the inputs that it gets wrong."""
    bits = np.arange(patterns.start, patterns.stop, patterns.step, dtype=np.int64).astype(np.uint32)
    x = bits.view(np.float32)
    expected, actual = reference.evaluate(name, x), np.empty_like(x)
    found = []
    for isa in isas:
        kernels.evaluate(isa, name, x, actual)
        wrong = (actual.view(np.uint32) != expected.view(np.uint32)) & ~(
            np.isnan(actual) & np.isnan(expected)
        )
        found.append(bits[wrong].tolist())
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", help="default: all")
    parser.add_argument("--isa", action="append", choices=instruction_sets(), help="default: all")
    parser.add_argument("--jobs", type=int, default=1, help="processes to use")
    parser.add_argument("--stride", type=int, default=1, help="check one input in this many")
    options = parser.parse_args()
    if unknown := set(options.functions) - set(reference.FUNCTIONS):
        parser.error(f"unknown functions: {', '.join(sorted(unknown))}")
    if options.jobs < 1 or options.stride < 1:
        parser.error("--jobs and --stride must be positive")

    isas = options.isa or instruction_sets()
    patterns = range(0, 1 << 32, options.stride)
    chunks = [patterns[start : start + CHUNK] for start in range(0, len(patterns), CHUNK)]
    failed = False
    with ProcessPoolExecutor(options.jobs) as pool:
        for name in options.functions or reference.FUNCTIONS:
            counts, examples = dict.fromkeys(isas, 0), dict.fromkeys(isas, "")
            for found in pool.map(partial(mismatches, name, isas), chunks):
                for isa, wrong in zip(isas, found):
                    counts[isa] += len(wrong)
                    if wrong and not examples[isa]:
                        examples[isa] = f", first at bits {wrong[0]:#010x}"
                        failed = True
            for isa in isas:
                print(f"{name:6} {isa:9} {counts[isa]} wrong of {len(patterns)}{examples[isa]}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
