"""All that tells one decoder from another, whichever kind of file it came from."""

from collections.abc import Iterator
from dataclasses import dataclass

from oxfuse.errors import InvalidModel


@dataclass(frozen=True)
class Family:
    """What a family adds to Llama."""

    activation: str = "silu"
    biases: frozenset[str] = frozenset()
    """The projections that always have one."""
    head_norms: bool = False
    """Each head of the queries and keys is normalized before its rotation."""
    post_norms: bool = False
    """So are the results of attention and of the feed-forward network, before they join the residual."""
    scaled_embedding: bool = False
    """Embeddings are multiplied by the square root of the width."""


QKV = ("attn_q", "attn_k", "attn_v")

LLAMA = Family()
QWEN2 = Family(biases=frozenset(QKV))
QWEN3 = Family(head_norms=True)
GEMMA3 = Family("gelu_pytorch_tanh", head_norms=True, post_norms=True, scaled_embedding=True)


@dataclass(frozen=True)
class Llama3Scaling:
    """Slows the rotations whose wavelength is long beside the context that the model first learned."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_context: int


@dataclass(frozen=True)
class Rotary:
    base: float
    linear_factor: float = 1.0
    scaling: Llama3Scaling | tuple[float, ...] | None = None
    """The rule that gives each frequency's divisor, or the divisors, which is what GGUF stores."""


@dataclass(frozen=True)
class Layer:
    rotary: Rotary
    window: int | None = None
    """How many tokens a token attends to, itself included. None is all of them."""


@dataclass(frozen=True)
class Config:
    family: Family
    layers: tuple[Layer, ...]
    vocabulary: int
    context: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_dim: int
    attention_scalar: float
    """Attention's scale is 1 over its square root."""
    eps: float
    biases: frozenset[str]
    norm_offset: float = 0.0
    """Added to each norm's scale. Gemma's are stored less 1, except in GGUF."""

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads:
            raise InvalidModel(f"{self.heads} query heads cannot share {self.kv_heads} key heads equally")
        if self.head_dim % 2 or not self.head_dim:
            raise InvalidModel(f"a head of {self.head_dim} features cannot be rotated in pairs")

    def tensor_shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Every tensor of the decoder, under GGUF's name for it. A matrix is [outputs, inputs]."""
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        projections = {
            "attn_q": (queries, self.width),
            "attn_k": (keys, self.width),
            "attn_v": (keys, self.width),
            "attn_output": (self.width, queries),
            "ffn_gate": (self.feed_forward, self.width),
            "ffn_up": (self.feed_forward, self.width),
            "ffn_down": (self.width, self.feed_forward),
        }
        norms = {"attn_norm": self.width, "ffn_norm": self.width}
        if self.family.head_norms:
            norms |= {"attn_q_norm": self.head_dim, "attn_k_norm": self.head_dim}
        if self.family.post_norms:
            norms |= {"post_attention_norm": self.width, "post_ffw_norm": self.width}

        yield "token_embd.weight", (self.vocabulary, self.width)
        for layer in range(len(self.layers)):
            for name, shape in projections.items():
                yield f"blk.{layer}.{name}.weight", shape
                if name in self.biases:
                    yield f"blk.{layer}.{name}.bias", shape[:1]
            for name, size in norms.items():
                yield f"blk.{layer}.{name}.weight", (size,)
        yield "output_norm.weight", (self.width,)
        yield "output.weight", (self.vocabulary, self.width)
