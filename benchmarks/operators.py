"""Times every ONNX operator beside ONNX Runtime, on one thread, at a realistic size and at ten times that.

Speeds are multiples of ONNX Runtime's: small and large with static shapes, then with symbolic ones.
Where it lacks an operator, only growth is judged. The exit status is 1 if any case is flagged.
"""

import argparse
import ctypes
import gc
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime as ort
import runtimes
from onnx import TensorProto, helper, numpy_helper
from operator_cases import CASES, Case, Feed

import oxfuse.onnx.operators.rarer  # noqa: F401 (registers them)
from oxfuse.onnx.operators.registry import OPERATORS

SCALES = (1, 10)
MIN_SPEED = 0.33
# Ten times the work may take this much longer than ten times the time, since it leaves a cache.
MAX_EXCESS_GROWTH = 3
# As multiples of ONNX Runtime's, with an allowance.
MAX_LOAD, LOAD_SECONDS = 2, 0.15
MAX_MEMORY, MEMORY_BYTES = 3, 16e6
OPSETS = {"": 21, "ai.onnx.ml": 3}


class Cost(NamedTuple):
    run: float
    load: float
    memory: int


def declared(name: str, feed: Feed, data: np.ndarray, symbolic: bool):
    """A graph's input, and what is fed to it."""
    shape = [
        f"size_{size}" if symbolic and not size.isdigit() else number
        for size, number in zip(feed.shape.split(), data.shape)
    ]
    code = helper.np_dtype_to_tensor_dtype(data.dtype)
    kind, value = helper.make_tensor_type_proto(code, shape), data
    if feed.container == "sequence":
        kind, value = helper.make_sequence_type_proto(helper.make_tensor_type_proto(code, shape[1:])), [*data]
    elif feed.container == "optional":
        kind = helper.make_optional_type_proto(kind)
    elif feed.container == "map":
        kind = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(code, []))
        value = dict(enumerate(data.tolist()))
    return helper.make_value_info(name, kind), value


def build(case: Case, scale: int, symbolic: bool) -> tuple[bytes, dict]:
    """A model of one node, and its feeds."""
    names, inputs, constants, feeds = [], [], [], {}
    for i, operand in enumerate(case.operands):
        names.append(name := "" if operand is None else f"x{i}")
        if isinstance(operand, Feed):
            info, feeds[name] = declared(name, operand, operand.data(scale, seed=i), symbolic)
            inputs.append(info)
        elif operand is not None:
            value = operand(scale) if callable(operand) else operand
            constants.append(numpy_helper.from_array(np.asarray(value), name))
    attributes = {
        key.rstrip("_"): value(scale) if callable(value) else value for key, value in case.attributes.items()
    }
    domain, _, op = case.operator.rpartition(".")
    results = [f"y{i}" for i in range(case.outputs)]
    node = helper.make_node(op, names, results, domain=domain, **attributes)
    graph = helper.make_graph(
        [node], op, inputs, map(helper.make_empty_tensor_value_info, results), constants
    )
    opsets = OPSETS | {domain: case.opset or max(OPSETS.get(domain, 1), min(OPERATORS[case.operator]))}
    imports = [helper.make_opsetid(*each) for each in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString(), feeds


def _resident(field: str) -> int:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def _seconds(call: Callable[[], object]) -> float:
    """By the thread's own clock, which other processes disturb less."""
    start = time.thread_time()
    call()
    return time.thread_time() - start


def cost(runtime: Callable, source: bytes, feeds: dict) -> Cost:
    """The best of a few runs, and how far loading and one run raise the resident memory."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = _resident("VmRSS"), time.thread_time()
    run = runtime(source, 1)
    load = time.thread_time() - start
    times = [_seconds(lambda: run(feeds))]
    memory = _resident("VmHWM") - before
    # Several runs pass before the caches are warm.
    while sum(times) < (0.2 if len(times) < 4 else 0.025 if len(times) < 12 else 0.005):
        times.append(_seconds(lambda: run(feeds)))
    return Cost(min(times), load, memory)


def peer_cost(source: bytes, feeds: dict) -> Cost | None:
    try:
        return cost(runtimes.onnxruntime, source, feeds)
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):
            raise
        return None


def measure(case: Case) -> tuple[str, set[str]]:
    """A line of the table, and its flags."""
    ours, theirs, flags = [], [], set()
    for symbolic in (False, True):
        for scale in SCALES:
            source, feeds = build(case, scale, symbolic)
            ours.append(cost(runtimes.oxfuse, source, feeds))
            theirs.append(peer_cost(source, feeds))
            gc.collect()
    growth = max(ours[i + 1].run / ours[i].run for i in (0, 2))
    load, memory = max(each.load for each in ours), max(each.memory for each in ours)
    allowed_growth = SCALES[1]
    if memory > MAX_EXCESS_GROWTH * SCALES[1] * max(1e6, *(each.memory for each in ours[::2])) + MEMORY_BYTES:
        flags.add("memory grows")
    if None in theirs:
        speeds, beside = f"{'no peer':>27}", ("", "", "")
    else:
        ratios = [their.run / our.run for our, their in zip(ours, theirs)]
        peer_load, peer_memory = max(each.load for each in theirs), max(each.memory for each in theirs)
        speeds = " ".join(f"{ratio:6.2f}" for ratio in ratios)
        beside = f"{theirs[1].run * 1e3:.2f}", f"{peer_load * 1e3:.0f}", f"{peer_memory / 1e6:.0f}"
        allowed_growth = max(allowed_growth, *(theirs[i + 1].run / theirs[i].run for i in (0, 2)))
        faults = {
            "slow": min(ratios) < MIN_SPEED,
            "load": load > MAX_LOAD * peer_load + LOAD_SECONDS,
            "memory": memory > MAX_MEMORY * peer_memory + MEMORY_BYTES,
        }
        flags |= {fault for fault, found in faults.items() if found}
    if growth > MAX_EXCESS_GROWTH * allowed_growth:
        flags.add("time grows")
    own = f"{ours[1].run * 1e3:.2f}", f"{load * 1e3:.0f}", f"{memory / 1e6:.0f}"
    pairs = " ".join(f"{our:>7}/{their:<6}" for our, their in zip(own, beside))
    return f"{speeds} {growth:6.1f} {pairs}", flags


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", help="regular expressions for the names of cases; default: all"
    )
    pattern = "|".join(parser.parse_args().patterns)
    ort.set_default_logger_severity(4)
    for runtime in (runtimes.oxfuse, runtimes.onnxruntime):
        cost(runtime, *build(CASES[0], 1, False))  # Imports the rest.
    gc.freeze()
    print(
        f"{'':36}{'static':>14}{'symbolic':>14} growth {'large, ms':^14} {'load, ms':^14} {'memory, MB':^14}"
    )
    flagged = []
    for case in CASES:
        if re.search(pattern, case.name):
            line, flags = measure(case)
            print(f"{case.name:36} {line} {', '.join(sorted(flags))}".rstrip(), flush=True)
            flagged += [case.name] if flags else []
    print("Flagged:", ", ".join(flagged) or "none")
    print("Operators with no case:", ", ".join(sorted({*OPERATORS} - {c.operator for c in CASES})) or "none")
    return bool(flagged)


if __name__ == "__main__":
    sys.exit(main())
