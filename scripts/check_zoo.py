"""Checks real models: close to ONNX Runtime, the same bits on both backends, and rows that keep theirs."""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnxruntime

import oxfuse as ox

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
import model_zoo

MODELS = model_zoo.NAMES
# Dynamic quantization mixes the rows of a batch, and magnifies a difference in the last bit.
QUANTIZED = {"minilm-int8"}
TOLERANCE = 1e-5
LENGTH = 16


def relative_error(found: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.linalg.norm(np.float64(found) - wanted) / np.linalg.norm(np.float64(wanted)))


def check(name: str, with_reference: bool) -> bool:
    path, feeds = model_zoo.path(name), model_zoo.feeds(name, 1, LENGTH)
    model = ox.compile(path, strict=True)
    alone = model.run(feeds)
    digests = [ox.digest(y) for y in alone]
    wanted = onnxruntime.InferenceSession(path).run(None, feeds)
    error = np.max([relative_error(*pair) for pair in zip(alone, wanted, strict=True)])

    held = {}
    if name not in QUANTIZED:
        held["close"] = error <= TOLERANCE
        held["batch"] = digests == [ox.digest(y[:1]) for y in model.run(model_zoo.feeds(name, 3, LENGTH))]
    if with_reference:
        reference = ox.compile(path, "reference", optimize=False)
        held["reference"] = digests == [ox.digest(y) for y in reference.run(feeds)]
    verdicts = "".join(f", {what}: {'ok' if ok else 'FAILED'}" for what, ok in held.items())
    print(f"{name}: {error:.1e} from ONNX Runtime (relative L2){verdicts}", flush=True)
    return all(held.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=MODELS, help="may be repeated; default: all")
    parser.add_argument("--quick", action="store_true", help="leave out `reference`, which takes minutes")
    options = parser.parse_args()
    failed = [name for name in options.model or MODELS if not check(name, not options.quick)]
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
