"""The one transformer decoder that every family is, as a graph for any batch, chunk and cache size.

Inputs: `tokens` and `positions` [batch, chunk]; `wanted`, which indexes the flattened tokens; and each
layer's keys and values [batch, kv heads, capacity, head_dim]. Outputs: the logits of the wanted tokens,
and the caches with the new keys and values written at `positions`.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT32, INT64, Data
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph
from oxfuse.graph.spec import Spec
from oxfuse.llm.checkpoint import FLOAT_TYPES, Checkpoint, StoredTensor
from oxfuse.llm.config import QKV, Layer
from oxfuse.llm.graphs import record
from oxfuse.llm.rotary import Rotation
from oxfuse.ops import Array
from oxfuse.ops.attention import attend
from oxfuse.weights.encoded import encoded, widened
from oxfuse.weights.ggml import ggml_weight
from oxfuse.weights.store import Weight

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "silu": ops.nn.silu,
    "gelu_pytorch_tanh": lambda x: ops.nn.gelu(x, "tanh"),
}


def decoder_graph(checkpoint: Checkpoint, limits: Limits) -> Graph:
    config = checkpoint.config
    inputs = [Spec(("batch", "chunk"), INT64, name) for name in ("tokens", "positions")]
    inputs.append(Spec(("wanted",), INT64, "wanted"))
    cache_shape = "batch", config.kv_heads, "capacity", config.head_dim
    caches = [f"{kind}.{layer}" for layer in range(len(config.layers)) for kind in ("keys", "values")]
    inputs += [Spec(cache_shape, FLOAT32, name) for name in caches]

    def decode(tokens: Array, positions: Array, wanted: Array, *caches: Array) -> list[Array]:
        return _Decoder(checkpoint, positions, caches).outputs(tokens, wanted)

    return record(decode, inputs, ["logits", *(f"new_{name}" for name in caches)], limits)


class _Decoder:
    def __init__(self, checkpoint: Checkpoint, positions: Array, caches: Sequence[Array]) -> None:
        self.config, self.tensors, self.caches = checkpoint.config, checkpoint.tensors, list(caches)
        config = self.config
        self.batch, self.chunk = positions.shape
        # Layers of one kind share these.
        kinds = dict.fromkeys(config.layers)
        self.rotations = {kind: Rotation(kind.rotary, config.head_dim, positions) for kind in kinds}
        self.ends = ops.reshape(positions + 1, (self.batch, 1, 1, self.chunk))
        self.starts = {
            kind: ops.maximum(self.ends - kind.window, 0) if kind.window else self.ends * 0 for kind in kinds
        }
        # Where each head of each token goes, in a cache seen as [batch * kv heads * capacity, head_dim].
        heads = ops.reshape(ops.iota(self.batch * config.kv_heads), (self.batch, 1, config.kv_heads))
        self.cache_rows = heads * caches[0].shape[2] + positions[..., None]
        self.root_scale = ops.sqrt(1 / ops.sqrt(ops.asarray(config.attention_scalar, FLOAT32)))

    def outputs(self, tokens: Array, wanted: Array) -> list[Array]:
        config, family = self.config, self.config.family
        embedding, output = self.tensors["token_embd.weight"], self.tensors["output.weight"]
        table = _matrix([embedding])
        x = ops.take(table, ops.reshape(tokens, tokens.size), axis=0)
        if family.scaled_embedding:
            x = x * ops.sqrt(ops.asarray(config.width, FLOAT32))
        for number, layer in enumerate(config.layers):
            block = f"blk.{number}."
            y = self.attention(self.norm(x, block + "attn_norm"), number, layer)
            x = x + (self.norm(y, block + "post_attention_norm") if family.post_norms else y)
            y = self.feed_forward(self.norm(x, block + "ffn_norm"), block)
            x = x + (self.norm(y, block + "post_ffw_norm") if family.post_norms else y)
        x = self.norm(ops.take(x, wanted, axis=0), "output_norm")
        return [x @ (table if output is embedding else _matrix([output])).mT, *self.caches]

    def attention(self, x: Array, number: int, layer: Layer) -> Array:
        config, block = self.config, f"blk.{number}."
        q, k, v = (
            ops.reshape(y, (self.batch, self.chunk, y.shape[-1] // config.head_dim, config.head_dim))
            for y in self.project(x, block, *QKV)
        )
        if config.family.head_norms:
            q, k = self.norm(q, block + "attn_q_norm"), self.norm(k, block + "attn_k_norm")
        q, k = (self.rotations[layer](y) * self.root_scale for y in (q, k))
        keys, values = self.store(2 * number, k), self.store(2 * number + 1, v)
        group = config.heads // config.kv_heads
        q = ops.reshape(q, (self.batch, self.chunk, config.kv_heads, group, config.head_dim))
        y = attend(ops.permute_dims(q, (0, 2, 3, 1, 4)), keys, values, self.starts[layer], self.ends)
        y = ops.reshape(ops.permute_dims(y, (0, 3, 1, 2, 4)), (x.shape[0], config.heads * config.head_dim))
        return self.project(y, block, "attn_output")[0]

    def store(self, index: int, new: Array) -> Array:
        """Write to a cache, and return it with an axis for the query heads that share each of its heads."""
        batch, heads, capacity, head_dim = self.caches[index].shape
        rows = ops.reshape(self.caches[index], (batch * heads * capacity, head_dim))
        rows = ops.scatter(rows, self.cache_rows, ops.reshape(new, (*self.cache_rows.shape, head_dim)))
        self.caches[index] = ops.reshape(rows, (batch, heads, capacity, head_dim))
        return ops.reshape(rows, (batch, heads, 1, capacity, head_dim))

    def feed_forward(self, x: Array, block: str) -> Array:
        gate, up = self.project(x, block, "ffn_gate", "ffn_up")
        return self.project(_ACTIVATIONS[self.config.family.activation](gate) * up, block, "ffn_down")[0]

    def project(self, x: Array, block: str, *names: str) -> list[Array]:
        """Neighbours whose weights have one type are one product."""
        results: list[Array] = []
        weights = [self.tensors[f"{block}{name}.weight"] for name in names]
        for _, group in groupby(weights, key=lambda weight: weight.type):
            merged = list(group)
            y = x @ _matrix(merged).mT
            results += ops.split_sizes(y, [each.shape[0] for each in merged], 1) if merged[1:] else [y]
        return [
            y + ops.constant(self.vector(f"{block}{name}.bias")) if name in self.config.biases else y
            for name, y in zip(names, results)
        ]

    def norm(self, x: Array, name: str) -> Array:
        scale = self.vector(f"{name}.weight")
        if self.config.norm_offset:
            scale += np.float32(self.config.norm_offset)
        return ops.nn.rms_norm(x, ops.constant(scale), eps=self.config.eps)

    def vector(self, name: str) -> Data:
        return self.tensors[name].read().astype(FLOAT32)


def _matrix(parts: Sequence[StoredTensor]) -> Array:
    """The rows of all parts, which have one type and stay in it."""
    kind = parts[0].type
    rows = np.concatenate([part.read() for part in parts]) if parts[1:] else parts[0].read()
    if kind not in FLOAT_TYPES:
        return ops.constant(ggml_weight(kind, rows))
    if rows.dtype == FLOAT32:
        return ops.constant(Weight.of(rows))
    # Encoding it now lets its rows go before the next are read.
    encoded(weight := widened(Weight.of(rows)))
    return ops.constant(weight)
