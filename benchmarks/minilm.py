"""MiniLM on oxfuse and on ONNX Runtime: its digests, its speed, and the cost of a new length.

python benchmarks/minilm.py [--isa NAME] [--rounds N]
"""

import argparse
import statistics
import time

import model_zoo
import onnxruntime
from timing import in_turn, speedup

import oxfuse as ox


def peer(path: str, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def new_length_cost(model: ox.Model) -> list[float]:
    """How much longer the first run at each length takes than the median of the next five."""
    costs = []
    for length in range(101, 141, 2):
        feeds = model_zoo.feeds("minilm", 1, length)
        times = []
        for _ in range(6):
            start = time.perf_counter()
            model.run(feeds)
            times.append(time.perf_counter() - start)
        costs.append(times[0] - statistics.median(times[1:]))
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isa")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    path = str(model_zoo.path("minilm"))
    for threads in (1, 2):
        model, session = ox.compile(path, threads=threads, isa=arguments.isa), peer(path, threads)
        for batch, length in ((1, 16), (1, 128), (16, 128)):
            feeds = model_zoo.feeds("minilm", batch, length)
            rivals = {"ours": lambda: model.run(feeds), "theirs": lambda: session.run(None, feeds)}  # noqa: B023
            ours, theirs = in_turn(rivals, arguments.rounds).values()
            print(
                f"{threads} threads, {batch}x{length}: {statistics.median(ours) * 1e3:.2f} ms, "
                f"ONNX Runtime {statistics.median(theirs) * 1e3:.2f} ms, {speedup(ours, theirs):.2f}x"
            )
        costs = new_length_cost(model)
        print(f"{threads} threads, a new length: median {statistics.median(costs) * 1e3:+.2f} ms")


if __name__ == "__main__":
    main()
