"""Checks the real all-MiniLM-L6-v2 against digests from an independent implementation of the contract."""

import argparse
import itertools
import sys
from pathlib import Path

import numpy as np

import oxfuse as ox
from oxfuse.testing import targets

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
import model_zoo

DIGESTS = {
    (1, 8): "edf777f8500ee735bbdde4d830b5ddc65047a374db011bd2136405ec704fb07e",
    (3, 21): "11a8ef5f49eba0bd3adc9461434cba9c41882b5270273e8ef4e99d26d676a7cd",
    (1, 128): "a69cb9a49baf59af0684bace517b182bd64a25dde48e591a2c82b80405c9138e",
}


def failures(model: ox.Model, quick: bool) -> list[str]:
    sizes = [min(DIGESTS)] if quick else DIGESTS
    found = {size: model.run(model_zoo.feeds("minilm", *size))[0] for size in sizes}
    wrong = [
        f"{batch}x{length}" for (batch, length), y in found.items() if ox.digest(y) != DIGESTS[batch, length]
    ]
    if quick:
        return wrong
    alone = model_zoo.feeds("minilm", 1, 21)
    padded = {name: np.pad(x, [(0, 0), (0, 12)]) for name, x in alone.items()}
    rows = {"a row alone": model.run(alone)[0], "a padded row": model.run(padded)[0][:, :21]}
    return wrong + [name for name, y in rows.items() if ox.digest(y) != ox.digest(found[3, 21][:1])]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="the ONNX file; default: download it")
    parser.add_argument(
        "--quick", action="store_true", help="only 8 tokens on 2 threads; default target: cpu"
    )
    parser.add_argument(
        "--threads", type=int, help="only this many; default: 1, 2 and 7, with and without passes"
    )
    parser.add_argument(
        "--target",
        action="append",
        choices=sorted({name for target in targets() for name in (target.backend, target.name)}),
        help="a backend or an instruction set; may be repeated; default: all that can run",
    )
    options = parser.parse_args()

    names = options.target or (["cpu"] if options.quick else [])
    if names:
        chosen = [target for target in targets() if target.backend in names or target.name in names]
    else:
        chosen = [target for target in targets() if not target.unavailable_reason()]
    if options.threads or options.quick:
        cpu_settings = [(options.threads or 2, True)]
    else:
        cpu_settings = list(itertools.product((1, 2, 7), (True, False)))

    graph = ox.load(options.model or model_zoo.path("minilm"))
    failed = False
    for target in chosen:
        for threads, optimize in cpu_settings if target.backend == "cpu" else [(1, True)]:
            wrong = failures(target.compile(graph, threads=threads, optimize=optimize), options.quick)
            verdict = f"differs on {', '.join(wrong)}" if wrong else "matches"
            print(f"{target.name}, threads={threads}, optimize={optimize}: {verdict}", flush=True)
            failed |= bool(wrong)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
