"""A checkpoint from a GGUF file, with llama.cpp's meaning for each key."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from oxfuse.errors import InvalidModel
from oxfuse.graph.dtypes import Data
from oxfuse.llm.checkpoint import FLOAT_TYPES, Checkpoint, StoredTensor, decoder_tensors
from oxfuse.llm.config import GEMMA3, LLAMA, QWEN2, QWEN3, Config, Layer, Rotary
from oxfuse.llm.gguf_file import read_gguf
from oxfuse.llm.gguf_tokenizer import end_tokens, gguf_tokenizer
from oxfuse.llm.metadata import Metadata

# A Mistral is stored as a Llama.
_FAMILIES = {"llama": LLAMA, "qwen2": QWEN2, "qwen3": QWEN3, "gemma3": GEMMA3}
# Any other key of the architecture may change what the model computes.
_KNOWN_KEYS = {
    *("block_count", "context_length", "embedding_length", "feed_forward_length", "vocab_size"),
    *("attention.head_count", "attention.head_count_kv", "attention.key_length", "attention.value_length"),
    *("attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon", "attention.causal"),
    *("attention.sliding_window", "attention.sliding_window_pattern"),
    *("rope.dimension_count", "rope.freq_base", "rope.freq_base_swa", "rope.scale_linear"),
    *("rope.scaling.type", "rope.scaling.factor", "rope.scaling.finetuned"),
    *("rope.scaling.original_context_length", "tensor_data_layout"),
}
_GEMMA3_27B_LAYERS = 62


def read_gguf_model(path: Path) -> Checkpoint:
    file = read_gguf(path)
    architecture = file.metadata.choice("general.architecture", _FAMILIES)
    prefix = f"{architecture}."
    own = {key.removeprefix(prefix): x for key, x in file.metadata.values.items() if key.startswith(prefix)}
    stored = dict(file.tensors)
    if "token_embd.weight" not in stored:
        raise InvalidModel("the tensor `token_embd.weight` is missing")
    stored.setdefault("output.weight", stored["token_embd.weight"])
    divisors = stored.pop("rope_freqs.weight", None)
    config = _config(architecture, Metadata(own, str(path), prefix), stored, divisors)
    tensors = decoder_tensors(config, stored)
    if architecture == "llama":
        for name, tensor in tensors.items():
            if name.split(".")[-2] in ("attn_q", "attn_k"):
                tensors[name] = _in_halves(tensor, config.head_dim)
    tokenizer = gguf_tokenizer(file.metadata)
    return Checkpoint(config, tensors, tokenizer, end_tokens(file.metadata), file.files)


def _config(
    architecture: str, keys: Metadata, stored: dict[str, StoredTensor], divisors: StoredTensor | None
) -> Config:
    family = _FAMILIES[architecture]
    keys.choice("rope.scaling.type", ("none", "linear"), "none")
    for key in keys.values:
        if key not in _KNOWN_KEYS:
            keys.refuse_unless(key, 0)
    width, heads = keys.size("embedding_length"), keys.size("attention.head_count")
    head_dim = keys.size("attention.key_length", width // heads)
    keys.refuse_unless("attention.value_length", head_dim)
    keys.refuse_unless("rope.dimension_count", head_dim)
    keys.refuse_unless("attention.causal", True)
    if (count := keys.size("block_count")) > len(stored):
        raise InvalidModel(f"`{keys.file}` has {len(stored)} tensors, too few for {count} layers")
    # GGUF has no key for Gemma's query_pre_attn_scalar, which is not head_dim in the largest model.
    is_gemma_27b = family is GEMMA3 and count == _GEMMA3_27B_LAYERS
    biases = {name.split(".")[2] for name in stored if name.startswith("blk.0.") and name.endswith(".bias")}
    return Config(
        family=family,
        layers=_layers(keys, count, _rotary(keys, head_dim, divisors), family is GEMMA3),
        vocabulary=keys.size("vocab_size", stored["token_embd.weight"].shape[0] or None),
        context=keys.size("context_length"),
        width=width,
        feed_forward=keys.size("feed_forward_length"),
        heads=heads,
        kv_heads=keys.size("attention.head_count_kv", heads),
        head_dim=head_dim,
        attention_scalar=width / heads if is_gemma_27b else head_dim,
        eps=keys.number("attention.layer_norm_rms_epsilon"),
        biases=family.biases | biases,
    )


def _rotary(keys: Metadata, head_dim: int, divisors: StoredTensor | None) -> Rotary:
    rotary = Rotary(keys.number("rope.freq_base", 10_000.0))
    factor = "rope.scaling.factor" if "rope.scaling.factor" in keys else "rope.scale_linear"
    if keys.text("rope.scaling.type", "linear") == "linear" and keys.values.get(factor):
        rotary = replace(rotary, linear_factor=keys.number(factor))
    if divisors is None:
        return rotary
    if divisors.type in FLOAT_TYPES and divisors.shape == (head_dim // 2,):
        values = divisors.read().astype(np.float32)
        if np.all(np.isfinite(values) & (values > 0)):
            return replace(rotary, scaling=tuple(values.tolist()))
    raise InvalidModel(f"the tensor `rope_freqs.weight` should hold {head_dim // 2} positive floats")


def _layers(keys: Metadata, count: int, rotary: Rotary, is_gemma: bool) -> tuple[Layer, ...]:
    window = keys.size("attention.sliding_window", 0, minimum=0)
    if not window:
        return (Layer(rotary),) * count
    pattern = "attention.sliding_window_pattern"
    if isinstance(keys.values.get(pattern), list):
        sliding = keys.items(pattern, bool, count)
    else:
        # The last layer of each period is global. With a period of 0, none is.
        period = keys.size(pattern, 6 if is_gemma else 0, minimum=0)
        sliding = [not period or (i + 1) % period != 0 for i in range(count)]
    has_own_base = is_gemma or "rope.freq_base_swa" in keys
    local = Layer(Rotary(keys.number("rope.freq_base_swa", 10_000.0)) if has_own_base else rotary, window)
    return tuple(local if slides else Layer(rotary) for slides in sliding)


def _in_halves(tensor: StoredTensor, head_dim: int) -> StoredTensor:
    """GGUF's Llama rotates neighbouring features. The decoder pairs the two halves of a head."""

    def read() -> Data:
        rows = tensor.read()
        return rows.reshape(-1, head_dim // 2, 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)

    return replace(tensor, read=read)
