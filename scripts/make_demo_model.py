"""Writes the demo's model: an untrained transformer encoder over bytes, spelled as exporters spell one."""

import math
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

MODEL = Path(__file__).parent.parent / "oxfuse/demo/encoder.onnx"
LAYERS, WIDTH, HEADS, HIDDEN, POSITIONS = 2, 32, 2, 128, 128

HEADER = f"""
<ir_version: 10, opset_import: ["" : 20]>
encoder (int64[batch, length] tokens, int64[batch, length] mask) => (float[batch, {WIDTH}] embedding)
<int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[2] one_two = {{1, 2}}, int64[1] last = {{-1}},
 int64[4] by_head = {{0, 0, {HEADS}, {WIDTH // HEADS}}}, int64[3] joined = {{0, 0, {WIDTH}}},
 float root = {{{math.sqrt(WIDTH // HEADS)}}}, float shown = {{0}}, float hidden = {{-1e30}}>
"""

EMBEDDING = """
words = Gather(word_table, tokens)
size = Shape<start = 1>(tokens)
places = Slice(place_table, zero, size)
x0 = Add(words, places)
real = Cast<to = 9>(mask)
offsets = Where(real, shown, hidden)
key_mask = Unsqueeze(offsets, one_two)
"""

POOLING = f"""
counted = Cast<to = 1>(mask)
weights = Unsqueeze(counted, last)
weighted = Mul(x{LAYERS}, weights)
total = ReduceSum<keepdims = 0>(weighted, one)
count = ReduceSum<keepdims = 0>(weights, one)
embedding = Div(total, count)
"""


class Encoder:
    """Each method returns nodes in ONNX's text form, and draws the weights that they name."""

    def __init__(self) -> None:
        self.weights: list[onnx.TensorProto] = []
        # NumPy keeps a bit generator's raw stream the same in every version, unlike its distributions.
        self.bits = np.random.PCG64(0)

    def draw(self, name: str, *shape: int, spread: float = 0.25, centre: float = 0.0) -> str:
        uniform = (self.bits.random_raw(shape) >> 48) / 2**15 - 1
        self.weights.append(numpy_helper.from_array((uniform * spread + centre).astype(np.float32), name))
        return name

    def linear(self, y: str, x: str, inputs: int = WIDTH, outputs: int = WIDTH) -> str:
        return f"""
            {y}_product = MatMul({x}, {self.draw(f"{y}_weight", inputs, outputs)})
            {y} = Add({y}_product, {self.draw(f"{y}_bias", outputs)})"""

    def heads(self, y: str, x: str, perm: list[int]) -> str:
        return f"""
            {self.linear(f"{y}_flat", x)}
            {y}_split = Reshape({y}_flat, by_head)
            {y} = Transpose<perm = {perm}>({y}_split)"""

    def add_and_norm(self, y: str, x: str, change: str) -> str:
        scale, bias = self.draw(f"{y}_scale", WIDTH, centre=1), self.draw(f"{y}_bias", WIDTH)
        return f"""
            {y}_sum = Add({x}, {change})
            {y} = LayerNormalization({y}_sum, {scale}, {bias})"""

    def layer(self, i: int) -> str:
        return f"""
            {self.heads(f"query{i}", f"x{i}", [0, 2, 1, 3])}
            {self.heads(f"key{i}", f"x{i}", [0, 2, 3, 1])}
            {self.heads(f"value{i}", f"x{i}", [0, 2, 1, 3])}
            scores{i} = MatMul(query{i}, key{i})
            scaled{i} = Div(scores{i}, root)
            masked{i} = Add(scaled{i}, key_mask)
            attention{i} = Softmax(masked{i})
            mixed{i} = MatMul(attention{i}, value{i})
            by_position{i} = Transpose<perm = [0, 2, 1, 3]>(mixed{i})
            context{i} = Reshape(by_position{i}, joined)
            {self.linear(f"projected{i}", f"context{i}")}
            {self.add_and_norm(f"attended{i}", f"x{i}", f"projected{i}")}
            {self.linear(f"up{i}", f"attended{i}", outputs=HIDDEN)}
            active{i} = Gelu(up{i})
            {self.linear(f"down{i}", f"active{i}", inputs=HIDDEN)}
            {self.add_and_norm(f"x{i + 1}", f"attended{i}", f"down{i}")}"""


def make_model() -> onnx.ModelProto:
    encoder = Encoder()
    encoder.draw("word_table", 256, WIDTH, spread=1)
    encoder.draw("place_table", POSITIONS, WIDTH)
    layers = "".join(map(encoder.layer, range(LAYERS)))
    model = onnx.parser.parse_model(f"{HEADER} {{ {EMBEDDING} {layers} {POOLING} }}")
    model.graph.initializer.extend(encoder.weights)
    onnx.checker.check_model(model, full_check=True)
    return model


if __name__ == "__main__":
    onnx.save(make_model(), sys.argv[1] if sys.argv[1:] else MODEL)
