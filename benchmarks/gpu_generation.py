"""Decoding on a GPU with a 4-bit model of Llama 3.2 1B's shape, beside PyTorch in bfloat16.

PyTorch's step is one CUDA graph, with merged projections, fused norms and fused attention over exactly the
context. Both sides choose a token and bring it to the host.
"""

import statistics
from collections.abc import Callable
from functools import partial

import torch
from generation import compare, decoding, prefill, prompt
from language_models import gguf_path
from seeded_llama import FEED_FORWARD, HEAD_DIM, HEADS, KV_HEADS, LAYERS, VOCABULARY, WIDTH
from timing import in_turn
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

from oxfuse import llm

CONTEXT = 128


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda") / shape[-1] ** 0.5


class Layer:
    def __init__(self) -> None:
        self.qkv, self.out = random((HEADS + 2 * KV_HEADS) * HEAD_DIM, WIDTH), random(WIDTH, WIDTH)
        self.up, self.down = random(2 * FEED_FORWARD, WIDTH), random(WIDTH, FEED_FORWARD)
        self.keys, self.values = (random(1, KV_HEADS, CONTEXT, HEAD_DIM) for _ in range(2))
        self.norms = random(2, WIDTH)

    def __call__(self, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        qkv = linear(rms_norm(x, [WIDTH], self.norms[0]), self.qkv).view(1, -1, 1, HEAD_DIM)
        qk, v = qkv.split([HEADS + KV_HEADS, KV_HEADS], 1)
        q, k = torch.addcmul(qk * cos, qk.roll(HEAD_DIM // 2, -1), sin).split([HEADS, KV_HEADS], 1)
        self.keys[:, :, -1:], self.values[:, :, -1:] = k, v
        y = scaled_dot_product_attention(q, self.keys, self.values, enable_gqa=True)
        x = x + linear(y.view(1, WIDTH), self.out)
        gate, up = linear(rms_norm(x, [WIDTH], self.norms[1]), self.up).chunk(2, -1)
        return x + linear(silu(gate) * up, self.down)


def pytorch_step() -> Callable[[], object]:
    layers, table, norm = [Layer() for _ in range(LAYERS)], random(VOCABULARY, WIDTH), random(WIDTH)
    token, (cos, sin) = torch.zeros(1, dtype=torch.int64, device="cuda"), random(2, HEAD_DIM)

    def step() -> None:
        x = table[token]
        for layer in layers:
            x = layer(x, cos, sin)
        token.copy_(linear(rms_norm(x, [WIDTH], norm), table).argmax(-1))

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    # The graph holds only addresses, so `step` must keep the tensors alive.
    return lambda: (step, graph.replay(), token.item())


def main() -> None:
    lm, theirs = llm.load(gguf_path("1B"), "cuda"), {"pytorch": pytorch_step()}
    ours = partial(decoding, lm, CONTEXT)
    compare(f"context {CONTEXT}", ours, lambda: in_turn(theirs, 1)["pytorch"][0], rounds=7)
    print(f"context 2048: {1 / decoding(lm, 2048):.0f} tokens/s")
    print(f"batch of 8: {1 / decoding(lm, CONTEXT, 8):.0f} tokens/s")
    seconds = statistics.median(prefill(lm, prompt(512, seed)) for seed in range(100, 105))
    print(f"prefill: {1 / seconds:.0f} tokens/s")


if __name__ == "__main__":
    main()
