"""The small graphs of `selftest`: one or more for each rule of the contract, sized to cut tiles unevenly.

golden.json holds the digest of each. A probe that has shipped never changes.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oxfuse.evidence.inputs import draw
from oxfuse.frontend.builder import GraphBuilder
from oxfuse.graph.dtypes import FLOAT32, Data, as_dtype
from oxfuse.graph.model import Graph
from oxfuse.numerics.casts import cast
from oxfuse.numerics.mode import ieee_mode

# ONNX's numbers for element types.
_INT32, _FLOAT16, _BFLOAT16 = 6, 10, 16
# It takes a product or a sum past the end of a run.
_LONG = 16_384 + 77
_FUNCTIONS = ["Exp", "Log", "Sin", "Cos", "Tan", "Asin", "Atan", "Sinh", "Tanh", "Erf", "Sqrt"]
_ACTIVATIONS = ["Relu", "Sigmoid", "Softplus", "Gelu"]
_SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan, 2**-149, -(2**-127), 2.0**127, 88.5, -103.5]


class Probe(NamedTuple):
    graph: Graph
    feeds: list[Data]


def _probe(operators: str | Sequence[str], *feeds: Data, weights: Sequence[Data] = (), **more: Any) -> Probe:
    """Each operator takes the feeds and then the weights, with `more` as its attributes."""
    builder = GraphBuilder()
    operands = [builder.input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(feeds)]
    operands += [builder.constant(f"w{i}", x) for i, x in enumerate(weights)]
    names = [operators] if isinstance(operators, str) else operators
    return Probe(builder.finish([builder.node(op, op, operands, **more) for op in names]), list(feeds))


def _drawn(*shape: int, dtype: str = "float32", key: str = "") -> Data:
    return draw(f"{key}{shape}", shape, as_dtype(dtype))


@ieee_mode()
def probes() -> dict[str, Probe]:
    special = cast(np.array(_SPECIAL), FLOAT32)
    x, y = (np.concatenate([special, _drawn(500, key=key)]) for key in "xy")
    pairs = special[:, None], special
    rows, image = _drawn(7, 333), _drawn(2, 20, 13, 13)
    tiny = np.float32(2**-70)
    return {
        "arithmetic": _probe(["Add", "Sub", "Mul", "Div"], x, y),
        "special values": _probe(["Add", "Sub", "Mul", "Div", "Max", "Min", "Pow"], *pairs),
        "subnormal product": _probe("MatMul", _drawn(5, 40) * tiny, _drawn(40, 19) * tiny),
        "product": _probe("MatMul", _drawn(2, 29, 70), _drawn(2, 70, 45)),
        "packed product": _probe("Gemm", _drawn(53, 300), weights=[_drawn(300, 83), _drawn(83)]),
        "one-row product": _probe("MatMul", _drawn(1, 200), weights=[_drawn(200, 150)]),
        "long product": _probe("MatMul", _drawn(2, _LONG), _drawn(_LONG, 3)),
        "float64 product": _probe("MatMul", _drawn(15, 33, dtype="float64"), _drawn(33, 21, dtype="float64")),
        "integer product": _probe(
            "MatMulInteger", _drawn(13, 70, dtype="uint8"), weights=[_drawn(70, 35, dtype="int8")]
        ),
        "convolution": _probe("Conv", image, weights=[_drawn(19, 20, 3, 3)], pads=[1] * 4, strides=[2, 1]),
        "depthwise convolution": _probe("Conv", image, weights=[_drawn(20, 1, 3, 3)], group=20, pads=[1] * 4),
        "pooling": _probe(["AveragePool", "MaxPool"], image, kernel_shape=[3, 3], strides=[2, 2]),
        "row sums": _probe(["ReduceSum", "ReduceMean", "ReduceMax"], rows, axes=[1]),
        "column sums": _probe(["ReduceSum", "ReduceMean", "ReduceProd"], _drawn(70, 37), axes=[0]),
        "long sum": _probe("ReduceSum", _drawn(3 * _LONG)),
        "running sum": _probe("CumSum", rows, weights=[np.array(1)]),
        "float32 functions": _probe(_FUNCTIONS, x),
        "float64 functions": _probe(["Exp", "Log", "Tanh"], _drawn(200, dtype="float64")),
        "activations": _probe(_ACTIVATIONS, x),
        "softmax": _probe(["Softmax", "LogSoftmax"], rows),
        "normalization": _probe(["LayerNormalization", "RMSNormalization"], rows, weights=[_drawn(333)]),
        "attention": _probe("Attention", *(_drawn(2, 3, 21, 16, key=key) for key in "qkv"), is_causal=1),
        "cast to int32": _probe("Cast", x * np.float32(2**30), to=_INT32),
        "cast to float16": _probe("Cast", x, to=_FLOAT16),
        "cast to bfloat16": _probe("Cast", x, to=_BFLOAT16),
        "integers": _probe(
            ["Add", "Mul", "Div", "Mod"], *(_drawn(500, dtype="int8", key=key) for key in "xy")
        ),
        "random": _probe(["RandomUniformLike", "RandomNormalLike"], rows, seed=7.0),
    }
