"""Time from nothing to a first result, beside ONNX Runtime: a cold start, and models that were slow to load.

python benchmarks/loading.py [MODEL.onnx ...]

A model that is named is loaded and not run. Each figure is the least of a few fresh processes.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx

REPEATS = 3
RUNTIMES = "oxfuse", "onnxruntime"
COLD_START = """
import numpy as np, {runtime} as runtime
runtime.InferenceSession({path!r}).run(None, {{"x": np.ones((1, 1, 4), "f")}})
"""
# The first session pays for the imports.
LOAD = """
import time, numpy as np, {runtime} as runtime
options = runtime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 1, 3
runtime.InferenceSession({small!r}, options)
start = time.perf_counter()
session = runtime.InferenceSession({path!r}, options)
if {runs}:
    session.run(None, {{"x": np.ones((1, 1, 4000), "f")}})
print(time.perf_counter() - start)
"""


def save(path: Path, constants: str, nodes: str) -> str:
    header = '<ir_version: 9, opset_import: ["" : 19]> main (float[batch, 1, n] x) => (float[?, ?, ?] y)'
    onnx.save(onnx.parser.parse_model(f"{header} <{constants}> {{{nodes}}}"), path)
    return str(path)


def residual_layers(count: int, end: int) -> tuple[str, str]:
    """Each is `Conv(x) + x[..., 2:end]`."""
    constants = f"float[1, 1, 3] w = {{0.1, 0.2, 0.1}}, int64[1] two = {{2}}, int64[1] end = {{{end}}}"
    layers = [
        f"c{i} = Conv(v{i}, w) s{i} = Slice(v{i}, two, end, two) v{i + 1} = Add(c{i}, s{i})"
        for i in range(count)
    ]
    return constants, f"v0 = Identity(x) {' '.join(layers)} y = Identity(v{count})"


def cliffs() -> dict[str, tuple[str, str]]:
    pads = "int64[6] pads = {0, 0, 256, 0, 0, 256}"
    found = {
        f"Pad, {mode}": (pads, f'y = Pad<mode = "{mode}">(x, pads)') for mode in ("reflect", "wrap", "edge")
    }
    found["70 layers of Conv(x) + x[..., 2:]"] = residual_layers(70, 2**63 - 1)
    found["70 layers of Conv(x) + x[..., 2:9000]"] = residual_layers(70, 9000)
    return found


def whole_process(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def load(runtime: str, **settings: object) -> float:
    return float(subprocess.check_output([sys.executable, "-c", LOAD.format(runtime=runtime, **settings)]))


def report(name: str, rounds: list[list[float]]) -> None:
    ours, theirs = map(min, zip(*rounds))
    print(f"| {name} | {ours:.3f} | {theirs:.3f} |", flush=True)


def main(folder: Path, named: list[str]) -> None:
    small = save(folder / "small.onnx", "float one = {1}", "y = Add(x, one)")
    print("| Seconds | oxfuse | ONNX Runtime |\n|---|---|---|")
    ours, theirs = (["-c", COLD_START.format(runtime=runtime, path=small)] for runtime in RUNTIMES)
    command = ["-m", "oxfuse", "run", small, "--random"]
    for name, program in ("Cold start", ours), ("Cold start of `oxfuse run`", command):
        report(name, [[whole_process(*program), whole_process(*theirs)] for _ in range(REPEATS)])
    models = [
        (name, save(folder / f"{i}.onnx", *text), True) for i, (name, text) in enumerate(cliffs().items())
    ]
    for name, path, runs in [*models, *((path, path, False) for path in named)]:
        report(
            name,
            [[load(each, small=small, path=path, runs=runs) for each in RUNTIMES] for _ in range(REPEATS)],
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
