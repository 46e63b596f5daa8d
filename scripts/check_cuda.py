"""Checks on a GPU that `cuda` gives the bits of `cpu` on ONNX's node tests and on the zoo's models."""

import argparse
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import oxfuse as ox
from oxfuse.onnx import backend

sys.path.insert(0, str(Path(__file__).parent.parent / "benchmarks"))
import model_zoo

# Batches and lengths. They fall on different tiles, and the last repeats so that its graph is replayed.
SHAPES = [(1, 128), (3, 37), (16, 200), (16, 200)]
SAME, NOT_RUN = "the same bits", "does not run on cpu"


@cache
def node_tests():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in collect_testcases()}


def digests(value):
    if isinstance(value, dict) or value is None:
        return value
    return ox.digest(value) if hasattr(value, "dtype") else [digests(item) for item in value]


def check_node_test(name: str) -> str:
    case = node_tests()[name]

    def run(on: str):
        prepared = backend.prepare(case.model, backend=on, strict=True, threads=1)
        return [digests(prepared.run(inputs)) for inputs, _ in case.data_sets]

    try:
        wanted = run("cpu")
    except ox.OxfuseError:
        return NOT_RUN
    try:
        return SAME if run("cuda") == wanted else "other bits"
    except ox.OxfuseError as error:
        return str(error)


def check_model(name: str) -> str:
    cpu, cuda = (ox.compile(model_zoo.path(name), on, strict=True) for on in ("cpu", "cuda"))
    for batch, length in SHAPES:
        feeds = model_zoo.feeds(name, batch, length)
        if digests(cuda.run(feeds)) != digests(cpu.run(feeds)):
            return f"other bits at {batch} x {length}"
    return SAME


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["nodes", "zoo"])
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--jobs", type=int, default=1, help="processes to use")
    options = parser.parse_args()
    if options.what == "nodes":
        check, names = check_node_test, options.names or list(node_tests())
    else:
        check, names = check_model, options.names or model_zoo.NAMES

    verdicts = []
    with ProcessPoolExecutor(options.jobs) as pool:
        for name, verdict in zip(names, pool.map(check, names)):
            verdicts.append(verdict)
            if verdict != SAME or options.what == "zoo":
                print(f"{name}: {verdict}", flush=True)
    print(f"{verdicts.count(SAME)} of {len(names) - verdicts.count(NOT_RUN)} give the bits of cpu")
    return int(not set(verdicts) <= {SAME, NOT_RUN})


if __name__ == "__main__":
    sys.exit(main())
