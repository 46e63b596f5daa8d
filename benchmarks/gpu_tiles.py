"""Microseconds of a product on the GPU with each tile in turn, beside the tile that its cost chooses."""

import argparse
from functools import partial
from unittest.mock import patch

import numpy as np

import oxfuse as ox
from oxfuse import nn, ops
from oxfuse.backends.cuda import tiles
from oxfuse.ops.integer_matmul import integer_matmul

ROWS = [1024, 4096, 16384, 65536, 262144]
SIDE = 32


def product(cols: int):
    weights = np.ones((288, cols), np.float32)
    return lambda x: x @ weights, (288,), "float32", 1


def convolution(cols: int):
    weights = np.ones((cols, 32, 3, 3), np.float32)
    return lambda x: nn.conv(x, weights, padding=1), (32, SIDE, SIDE), "float32", SIDE * SIDE


def product_of_bytes(cols: int):
    weights = np.ones((576, cols), np.int8)
    return lambda x: integer_matmul(x, ops.asarray(weights)), (576,), "uint8", 1


CASES = {
    f"{make.__name__}-{cols}": partial(make, cols)
    for make, widths in [(product, (16, 32, 256)), (convolution, (16, 32)), (product_of_bytes, (64, 256))]
    for cols in widths
}


def measure(name: str) -> None:
    function, shape, dtype, rows_each = CASES[name]()
    graph = ox.trace(function, ox.Spec(["n", *shape], dtype))
    feeds = [np.ones((rows // rows_each, *shape), dtype) for rows in ROWS]
    models = {"chosen": ox.compile(graph, "cuda", strict=True)}
    for tile in tiles.BYTE_TILES if dtype == "uint8" else [*tiles.FLOAT32_TILES, *tiles.NARROW_TILES]:
        with patch.multiple(tiles, FLOAT32_TILES=[tile], NARROW_TILES=[], BYTE_TILES=[tile]):
            models[f"{tile.rows} x {tile.cols}"] = ox.compile(graph, "cuda", strict=True)
    for label, model in models.items():
        # The longest step is the product.
        times = [min(max(step.seconds for step in model.profile([x])) for _ in range(5)) for x in feeds]
        print(f"{name:22} {label:9}", *(f"{seconds * 1e6:8.1f}" for seconds in times), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; default: all")
    options = parser.parse_args()
    print(f"{'rows':>32}", *(f"{rows:8}" for rows in ROWS))
    for name in options.cases or CASES:
        measure(name)


if __name__ == "__main__":
    main()
