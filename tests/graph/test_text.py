import os
import subprocess
import sys

import numpy as np

import oxfuse as ox


def test_the_text_shows_inputs_constants_guards_nodes_and_outputs(builder):
    x = builder.input("x", ["batch", "k"])
    bias = builder.input("bias", [], default=0.5)
    product = builder.node("product", "MatMul", [x, builder.constant("w", [[1.0], [-0.0]])])
    total = builder.node("total", "Add", [product, bias])
    y = builder.node("y", "Transpose", [total])
    assert str(builder.finish([y, x])).splitlines() == [
        '%0: float32[batch, k] = input "x"',
        '%1: float32[] = input "bias" default [0.5]',
        "%2: float32[2, 1] = constant [1.0, -0.0]",
        "require k equals 2",
        '%3: float32[batch, 1] = matmul(%0, %2)  # "product"',
        '%4: float32[batch, 1] = add(%3, %1)  # "total"',
        '%5: float32[1, batch] = transpose(%4, perm=[1, 0])  # "y"',
        'output "y" = %5',
        'output "x" = %0',
    ]


def test_a_large_constant_is_shown_by_its_digest(builder):
    weights = np.arange(100, dtype="f")
    assert f"sha256:{ox.digest(weights)[:16]}" in str(builder.finish([builder.constant("w", weights)]))


def test_a_name_cannot_add_a_line(builder):
    x = builder.input('x"\noutput', ["a\nb"])
    assert len(str(builder.finish([builder.node("y\nz", "Neg", [x])])).splitlines()) == 3


def test_the_text_is_the_same_in_every_process():
    code = "import oxfuse, oxfuse.demo.__main__ as demo; print(oxfuse.optimize(demo.MODEL).graph)"
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert b"matmul" in first
    assert first == second
