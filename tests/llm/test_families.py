"""Each family computes what its definition says, from every kind of file."""

import json

import gguf
import ml_dtypes
import numpy as np
import pytest

import oxfuse as ox
from oxfuse import llm

TOKENS = [5, 280, 17, 17, 99, 0, 256, 131, 42]
DIGESTS = {
    "llama": "be9bbf689cda15d5",
    "llama3": "2941b554f768ea86",
    "mistral": "8e716e15442272d1",
    "qwen2": "3d5d39a1b10cdbc0",
    "qwen3": "95f90df8ca6f4dae",
    "gemma3": "01fc4127071e6e7d",
}


def bits(source, backend="cpu", **options):
    return ox.digest(llm.load(source, backend, **options).logits(TOKENS))[:16]


def test_logits_are_those_of_the_definition(tiny, family):
    model, tokens = tiny(family), TOKENS * 8
    found, exact = llm.load(model.folder()).logits(tokens), model.float64_logits(tokens)
    assert (found.dtype, found.shape) == (np.float32, (72, 288))
    assert np.linalg.norm(found - exact) < 3e-6 * np.linalg.norm(exact)


def test_logits_have_the_pinned_bits_on_every_backend(tiny, family, target):
    assert bits(tiny(family).folder(), target.backend, **target.options) == DIGESTS[family]


def test_gguf_has_the_bits_of_safetensors(tiny, family):
    assert bits(tiny(family).gguf()) == DIGESTS[family]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_stored_type_and_shards_change_no_bit(tiny, dtype):
    assert bits(tiny().folder(dtype, shards=3)) == DIGESTS["llama"]


@pytest.mark.parametrize(
    "encode",
    [
        lambda name, x: (x.astype(np.float16), None),
        lambda name, x: (x.astype(ml_dtypes.bfloat16).view(np.uint8), gguf.GGMLQuantizationType.BF16),
        lambda name, x: (x.astype(np.float16 if "attn_k" in name or "ffn_up" in name else np.float32), None),
    ],
    ids=["F16", "BF16", "mixed"],
)
def test_narrow_gguf_tensors_change_no_bit(tiny, encode):
    assert bits(tiny().gguf(encode=encode)) == DIGESTS["llama"]


def test_a_split_gguf_file_loads_from_any_part(tiny):
    parts = sorted(tiny().gguf(split_max_tensors=13).parent.iterdir())
    assert [bits(part) for part in parts] == [DIGESTS["llama"]] * 3


def test_quantized_weights_have_the_bits_of_their_expanded_copy(tiny, target):
    names = {"attn_v": "Q8_0", "ffn_down": "Q5_1", "token_embd": "Q5_0", "attn_output": "Q4_1"}

    def packed(name, x):
        kind = gguf.GGMLQuantizationType[names.get(name.split(".")[-2], "Q4_0")]
        return gguf.quantize(x, kind), kind

    model = tiny("llama3")
    expanded = model.gguf(encode=lambda name, x: (gguf.dequantize(*packed(name, x)), None))
    assert bits(model.gguf(encode=packed), target.backend, **target.options) == bits(expanded)


def respelled(model, without=(), **changes):
    folder = model.folder()
    config = {key: value for key, value in model.config.items() if key not in without} | changes
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_transformers_5_spells_llama_3_differently(tiny):
    model = tiny("llama3")
    rope = model.config["rope_scaling"] | {"rope_theta": 1000}
    assert bits(respelled(model, ["rope_theta", "rope_scaling"], rope_parameters=rope)) == DIGESTS["llama3"]


def test_transformers_5_spells_gemma_differently(tiny):
    rope = {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1000.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    }
    old = [
        "rope_theta",
        "rope_scaling",
        "rope_local_base_freq",
        "sliding_window_pattern",
        "tie_word_embeddings",
    ]
    folder = respelled(tiny("gemma3"), old, rope_parameters=rope, layer_types=list(reversed(rope)))
    assert bits(folder) == DIGESTS["gemma3"]


def test_gemma_with_a_vision_tower_runs_as_its_text_model(tiny):
    model = tiny("gemma3")
    model.weights = {f"language_model.{name}": x for name, x in model.weights.items()}
    model.weights["vision_tower.post_layernorm.bias"] = np.zeros(3)
    model.config = {"model_type": "gemma3", "text_config": model.config}
    assert bits(model.folder()) == DIGESTS["gemma3"]


def test_gemma_has_its_own_attention_scale(tiny):
    model = tiny("gemma3", query_pre_attn_scalar=5)
    np.testing.assert_allclose(
        llm.load(model.folder()).logits(TOKENS), model.float64_logits(TOKENS), atol=2e-5
    )


def test_qwen_slides_only_from_max_window_layers(tiny):
    model = tiny("qwen2", use_sliding_window=True)
    assert bits(respelled(model, max_window_layers=2)) == DIGESTS["qwen2"]
    listed = respelled(model, layer_types=["full_attention", "sliding_attention"])
    assert bits(respelled(model, max_window_layers=1)) == bits(listed) != DIGESTS["qwen2"]


def test_a_tied_embedding_may_be_stored_twice_or_as_the_head(tiny):
    model = tiny("llama3")
    model.weights["lm_head.weight"] = model.weights["model.embed_tokens.weight"]
    assert bits(model.folder()) == DIGESTS["llama3"]
    del model.weights["model.embed_tokens.weight"]
    assert bits(model.folder()) == DIGESTS["llama3"]


def test_a_loaded_model_no_longer_needs_its_files(tiny):
    path, folder = tiny().gguf(), tiny().folder()
    models = llm.load(path), llm.load(folder)
    for file in path, *folder.iterdir():
        file.write_bytes(b"")
    assert [ox.digest(lm.logits(TOKENS))[:16] for lm in models] == [DIGESTS["llama"]] * 2
