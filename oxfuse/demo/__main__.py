"""Prints a digest and the times for each backend and instruction set, and fails if the digests differ."""

import sys
import time
import timeit
from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np

import oxfuse as ox
from oxfuse.graph.dtypes import Data

MODEL = resources.files("oxfuse.demo") / "encoder.onnx"
SENTENCES = [
    "A graph and its inputs determine every output bit.",
    "The backend does not.",
    "Nor does the instruction set, the thread count or the size of the batch.",
]
_TIMED_RUNS = 5


def tokenize(sentences: list[str]) -> dict[str, Data]:
    """Each byte is a token, and short rows are padded with zeros."""
    rows = np.array([sentence.encode() for sentence in sentences])
    tokens = rows.view(np.uint8).reshape(len(rows), -1).astype(np.int64)
    return {"tokens": tokens, "mask": np.sign(tokens)}


def _targets() -> Iterator[tuple[str, ox.Backend, dict[str, Any]]]:
    for name, backend in ox.available_backends().items():
        if isas := getattr(backend, "isas", ()):
            yield from ((f"{name} {isa}", backend, {"isa": isa}) for isa in isas)
        else:
            yield name, backend, {}


def _measure(graph: ox.Graph, backend: ox.Backend, options: dict[str, Any]) -> tuple[str, float, float]:
    """The output's digest, and the seconds to compile and for the fastest run."""
    feeds = tokenize(SENTENCES)
    start = time.perf_counter()
    model = ox.compile(graph, backend, **options)
    compiling = time.perf_counter() - start
    running = min(timeit.repeat(lambda: model.run(feeds), number=1, repeat=_TIMED_RUNS))
    return ox.digest(model.run(feeds)[0]), compiling, running


def main() -> int:
    graph = ox.load(MODEL.read_bytes())
    print(f"A transformer encoder of {len(graph.nodes)} primitives, on {len(SENTENCES)} sentences\n")
    print(f"{'backend':<16}{'compile':>11}{'run':>12}  SHA-256 of the output")
    digests = set()
    for label, backend, options in _targets():
        digest, compiling, running = _measure(graph, backend, options)
        digests.add(digest)
        print(f"{label:<16}{compiling * 1e3:>8.1f} ms{running * 1e3:>9.2f} ms  {digest}")
    for name in sorted(ox.installed_backends().keys() - ox.available_backends().keys()):
        print(f"{name:<16}is unavailable: {ox.installed_backends()[name].unavailable_reason()}")
    agree = len(digests) == 1
    print("\nEvery backend returned the same bits." if agree else "\nThe digests differ.")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
