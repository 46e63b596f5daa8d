"""Times real models on oxfuse, ONNX Runtime and OpenVINO in turn, and draws the README's chart."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from peak import peak_rival
from runtimes import RUNTIMES, WORKLOADS, compiled, feeds_of, path_of
from timing import in_turn, speedup

TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


@dataclass
class Result:
    workload: str
    threads: int
    seconds: float
    speedups: dict[str, float]
    share_of_peak: float


def able(peers: list[str], workload: str) -> list[str]:
    """OpenVINO cannot read the QOperator form."""
    return [peer for peer in peers if peer != "openvino" or "qoperator" not in workload.lower()]


def measure(workload: str, threads: int, peers: list[str], rounds: int) -> Result:
    path, feeds = path_of(workload), feeds_of(workload)
    model = compiled(path, threads)
    rivals = {"oxfuse": partial(model.run, feeds)}
    peers = able(peers, workload)
    rivals |= {peer: partial(RUNTIMES[peer](path, threads), feeds) for peer in peers}
    rivals["peak"], peak_flops = peak_rival()
    times = in_turn(rivals, rounds)
    ours, flops = times["oxfuse"], sum(step.flops for step in model.profile(feeds))
    share = speedup(ours, times["peak"]) * flops / peak_flops / threads
    return Result(
        workload, threads, statistics.median(ours), {p: speedup(ours, times[p]) for p in peers}, share
    )


def print_speeds(workloads: list[str], threads: int, peers: list[str], rounds: int) -> list[Result]:
    print(f"\n| threads={threads} | oxfuse, ms | " + " | ".join(TITLES[p] for p in peers) + " | FMA peak |")
    print("|---" * (3 + len(peers)) + "|")
    results = []
    for workload in workloads:
        results.append(result := measure(workload, threads, peers, rounds))
        ratios = " | ".join(
            f"{result.speedups[peer]:.2f}×" if peer in result.speedups else "" for peer in peers
        )
        print(
            f"| {workload} | {result.seconds * 1e3:.3g} | {ratios} | {result.share_of_peak:.0%} |", flush=True
        )
    # The LSTM step measures only a call.
    counted = [
        result for result in results if "int8" not in result.workload and result.workload != "LSTM step"
    ]
    if floats := [min(result.speedups.values()) for result in counted]:
        print(
            f"\nGeometric mean in float32 against the faster peer: {statistics.geometric_mean(floats):.2f}×"
        )
    return results


def print_footprints(workloads: list[str], threads: int, peers: list[str]) -> None:
    print("\n| load, s / peak memory, MB | oxfuse | " + " | ".join(TITLES[p] for p in peers) + " |")
    print("|---" * (2 + len(peers)) + "|")
    for workload in workloads:
        runs = {runtime: [] for runtime in ["oxfuse", *able(peers, workload)]}
        for _ in range(3):
            for runtime, found in runs.items():
                arguments = [runtime, workload, str(threads), path_of(workload)]
                command = [sys.executable, Path(__file__).with_name("runtimes.py"), *arguments]
                found.append(json.loads(subprocess.check_output(command)))
        medians = [
            [statistics.median(run[key] for run in found) for key in ("load", "bytes")]
            for found in runs.values()
        ]
        cells = " | ".join(f"{load:.3f} / {size / 1e6:.0f}" for load, size in medians)
        print(f"| {workload} | {cells} |", flush=True)


def draw(tables: list[list[Result]], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
    figure, axes = plt.subplots(
        1,
        len(tables),
        figsize=(9, 1 + 0.28 * len(tables[0])),
        sharex=True,
        sharey=True,
        squeeze=False,
        layout="constrained",
    )
    for axis, results in zip(axes[0], tables):
        for i, peer in enumerate(results[0].speedups):
            places = [row + 0.4 * i - 0.2 for row in range(len(results))]
            bars = axis.barh(
                places, [result.speedups.get(peer, math.nan) for result in results], 0.4, label=TITLES[peer]
            )
            axis.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
        axis.axvline(1, color="black", linewidth=0.8)
        axis.margins(x=0.1)
        axis.set_yticks(range(len(results)), [result.workload for result in results])
        axis.set_title("1 thread" if results[0].threads == 1 else f"{results[0].threads} threads")
    axes[0, 0].invert_yaxis()
    figure.supxlabel("oxfuse's speed as a multiple of the other runtime's", fontsize=9)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of workloads; default: all")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument("--peers", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--no-footprint", action="store_true", help="leave out load time and memory")
    parser.add_argument("--chart", type=Path, help="the picture to write")
    options = parser.parse_args()
    workloads = [name for name in WORKLOADS if any(part in name for part in options.only or [""])]
    tables = [print_speeds(workloads, threads, options.peers, options.rounds) for threads in options.threads]
    if options.chart:
        draw(tables, options.chart)
    if not options.no_footprint:
        print_footprints(workloads, options.threads[-1], options.peers)


if __name__ == "__main__":
    main()
