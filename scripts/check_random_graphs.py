"""Holds a backend to the reference backend on many random graphs.

Its instruction sets take turns, each with and without passes. Graph N is always the same one, so
`--first N --count 1` repeats a failure, and processes with different `--first` can share a search.
"""

import argparse
import itertools
import sys
import traceback

from oxfuse.testing import targets
from oxfuse.testing.case import SETTINGS
from oxfuse.testing.fuzz.recipes import numbered_recipe, random_case

REPORT_EVERY = 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100_000)
    options = parser.parse_args()

    chosen, nodes, failed = targets(options.backend), 0, []
    turns = list(itertools.product(chosen, SETTINGS))
    for done, number in enumerate(range(options.first, options.first + options.count), 1):
        try:
            case = random_case(number, numbered_recipe(number))
            nodes += len(case.graph.nodes)
            target, settings = turns[number % len(turns)]
            case.check(target, [settings])
        except Exception:
            failed.append(number)
            print(f"graph {number} fails:\n{traceback.format_exc()}", flush=True)
        if done % REPORT_EVERY == 0 or done == options.count:
            print(f"{done:,} graphs of {nodes:,} nodes, {len(failed)} failed", flush=True)
    for target in chosen:
        print(target.name, target.work)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
