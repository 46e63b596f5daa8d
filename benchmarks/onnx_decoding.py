"""Decodes with a model from onnxruntime-genai's builder, beside ONNX Runtime. Caches are bound in place.

python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -p int4 -e cpu -o FOLDER
python benchmarks/onnx_decoding.py FOLDER
"""

import argparse
import importlib
import itertools
import json
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from timing import in_turn, speedup

RUNTIMES = "oxfuse", "onnxruntime"
CONTEXT, CAPACITY = 128, 512


def decoder(runtime: str, folder: Path, threads: int) -> Callable[[], None]:
    """Each call decodes one token after the first CONTEXT, which grow by a few and then start again."""
    library = importlib.import_module(runtime)
    shape = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    options = library.SessionOptions()
    options.intra_op_num_threads = threads
    session = library.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    for name in (each.name for each in session.get_inputs() if each.name.startswith("past")):
        cache = np.zeros((1, shape["num_key_value_heads"], CAPACITY, shape["head_size"]), np.float32)
        binding.bind_ortvalue_input(name, value := library.OrtValue.ortvalue_from_numpy(cache))
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)

    def run(count: int, total: int) -> None:
        binding.bind_cpu_input("input_ids", np.arange(100, 100 + count)[None])
        binding.bind_cpu_input("attention_mask", np.ones((1, total), np.int64))
        binding.bind_output("logits")
        session.run_with_iobinding(binding)

    for start in range(0, CONTEXT, 32):
        run(32, start + 32)
    # More lengths than any runtime keeps prepared, as in real decoding.
    totals = itertools.cycle(range(CONTEXT - 70, CONTEXT + 70))
    return lambda: run(1, next(totals))


def alone(runtime: str, folder: Path) -> tuple[float, float]:
    """The seconds to the first token, and the peak memory in MB."""
    start = time.perf_counter()
    decoder(runtime, folder, 1)()
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for runtime in RUNTIMES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, memory = pool.submit(alone, runtime, folder).result()
        print(f"{runtime}: {seconds:.1f} s to the first token after {CONTEXT}, {memory:.0f} MB")
    for threads in 1, 2:
        times = in_turn({runtime: decoder(runtime, folder, threads) for runtime in RUNTIMES}, rounds=7)
        rate = 1 / statistics.median(times["oxfuse"])
        print(f"{threads} threads: {rate:.0f} tokens/s, {speedup(*times.values()):.2f}x ONNX Runtime")


if __name__ == "__main__":
    main()
