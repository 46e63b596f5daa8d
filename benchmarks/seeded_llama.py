"""A GGUF file of Llama 3.2 1B's shape, with seeded Q4_0 weights and no tokenizer. Needs gguf."""

from pathlib import Path

import numpy as np

LAYERS, WIDTH, FEED_FORWARD, HEADS, KV_HEADS, HEAD_DIM, VOCABULARY = 16, 2048, 8192, 32, 8, 64, 128256
MATRICES = {
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (KV_HEADS * HEAD_DIM, WIDTH),
    "attn_v": (KV_HEADS * HEAD_DIM, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_gate": (FEED_FORWARD, WIDTH),
    "ffn_up": (FEED_FORWARD, WIDTH),
    "ffn_down": (WIDTH, FEED_FORWARD),
}
ROTARY_BASE = 500_000.0


def _blocks(rng: np.random.Generator, rows: int, depth: int) -> np.ndarray:
    blocks = rng.integers(0, 256, (rows, depth // 32, 18), np.uint8)
    scales = rng.standard_normal((rows, depth // 32, 1), np.float32) * 0.2 / depth**0.5
    blocks[..., :2] = scales.astype(np.float16).view(np.uint8)
    return blocks.reshape(rows, -1)


def write(target: Path) -> None:
    import gguf

    file = gguf.GGUFWriter(target, "llama")
    file.add_block_count(LAYERS)
    file.add_context_length(131072)
    file.add_embedding_length(WIDTH)
    file.add_feed_forward_length(FEED_FORWARD)
    file.add_head_count(HEADS)
    file.add_head_count_kv(KV_HEADS)
    file.add_rope_freq_base(ROTARY_BASE)
    file.add_layer_norm_rms_eps(1e-5)
    file.add_vocab_size(VOCABULARY)
    file.add_tokenizer_model("none")

    rng = np.random.default_rng(0)
    matrices = {f"blk.{i}.{name}": shape for i in range(LAYERS) for name, shape in MATRICES.items()}
    for name, shape in {"token_embd": (VOCABULARY, WIDTH), **matrices}.items():
        file.add_tensor(f"{name}.weight", _blocks(rng, *shape), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    for name in ["output", *(f"blk.{i}.{part}" for i in range(LAYERS) for part in ("attn", "ffn"))]:
        file.add_tensor(f"{name}_norm.weight", np.ones(WIDTH, np.float32))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
