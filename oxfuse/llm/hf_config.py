"""A Config from config.json, with the meaning and the defaults that transformers 4 and 5 give its keys."""

from dataclasses import replace
from typing import Any

from oxfuse.errors import InvalidModel
from oxfuse.llm.config import GEMMA3, LLAMA, QKV, QWEN2, QWEN3, Config, Family, Layer, Llama3Scaling, Rotary
from oxfuse.llm.metadata import Metadata

_QWEN = {
    "max_position_embeddings": 32_768,
    "num_key_value_heads": 32,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
# Gemma's files leave out whatever equals its default.
_GEMMA3 = {
    "vocab_size": 262_208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 131_072,
    "rope_theta": 1e6,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}
_MODEL_TYPES: dict[str, tuple[Family, dict[str, Any]]] = {
    "llama": (LLAMA, {"max_position_embeddings": 2048}),
    "mistral": (
        LLAMA,
        {"max_position_embeddings": 131_072, "num_key_value_heads": 8, "sliding_window": 4096},
    ),
    "qwen2": (QWEN2, _QWEN),
    "qwen3": (QWEN3, _QWEN | {"head_dim": 128}),
    "gemma3_text": (GEMMA3, _GEMMA3),
    "gemma3": (GEMMA3, _GEMMA3),
}
_GLOBAL, _SLIDING = "full_attention", "sliding_attention"
_MAX_LAYERS = 4096


def text_settings(file: Metadata) -> tuple[str, Metadata]:
    """The model's type, and the settings of its text decoder with that type's defaults filled in."""
    model_type = file.choice("model_type", _MODEL_TYPES)
    if "quantization_config" in file:
        file.section("quantization_config").refuse_unless("quant_method")
        file.refuse_unless("quantization_config")
    own = file.section("text_config") if model_type == "gemma3" else file
    return model_type, Metadata({**_MODEL_TYPES[model_type][1], **own.values}, file.file)


def hf_config(model_type: str, keys: Metadata) -> Config:
    family = _MODEL_TYPES[model_type][0]
    keys.choice(
        "hidden_activation" if family is GEMMA3 else "hidden_act", [family.activation], family.activation
    )
    for option in "attn_logit_softcapping", "final_logit_softcapping", "use_bidirectional_attention":
        keys.refuse_unless(option, 0)
    keys.refuse_unless("is_causal", True)
    keys.refuse_unless("partial_rotary_factor", 1)
    width, heads = keys.size("hidden_size"), keys.size("num_attention_heads")
    head_dim = keys.size("head_dim", width // heads)
    biases = family.biases
    if family is not QWEN2 and keys.flag("attention_bias"):
        biases |= {*QKV, "attn_output"}
    if family is LLAMA and keys.flag("mlp_bias"):
        biases |= {"ffn_gate", "ffn_up", "ffn_down"}
    return Config(
        family=family,
        layers=_layers(model_type, keys),
        vocabulary=keys.size("vocab_size"),
        context=keys.size("max_position_embeddings"),
        width=width,
        feed_forward=keys.size("intermediate_size"),
        heads=heads,
        kv_heads=keys.size("num_key_value_heads", heads),
        head_dim=head_dim,
        attention_scalar=keys.number("query_pre_attn_scalar", 256) if family is GEMMA3 else head_dim,
        eps=keys.number("rms_norm_eps", 1e-6),
        biases=biases,
        norm_offset=1.0 if family is GEMMA3 else 0.0,
    )


def _layers(model_type: str, keys: Metadata) -> tuple[Layer, ...]:
    if (count := keys.size("num_hidden_layers")) > _MAX_LAYERS:
        raise InvalidModel(f"`num_hidden_layers` in `{keys.file}` is {count}, and the most is {_MAX_LAYERS}")
    is_gemma = model_type.startswith("gemma")
    types = _layer_types(model_type, keys, count)
    layers = {}
    for kind in dict.fromkeys(types):
        Metadata({"layer_types": kind}, keys.file).choice("layer_types", (_GLOBAL, _SLIDING))
        rotary = _rotary(keys, kind, has_own_base=is_gemma and kind == _SLIDING)
        layers[kind] = Layer(rotary, keys.size("sliding_window") if kind == _SLIDING else None)
    return tuple(layers[kind] for kind in types)


def _layer_types(model_type: str, keys: Metadata, count: int) -> list[str]:
    if "layer_types" in keys and model_type != "llama":
        return keys.items("layer_types", str, count)
    if model_type == "llama" or "sliding_window" not in keys:
        return [_GLOBAL] * count
    if model_type == "mistral":
        return [_SLIDING] * count
    if model_type.startswith("qwen"):
        first = keys.size("max_window_layers", minimum=0) if keys.flag("use_sliding_window") else count
        return [_SLIDING if i >= first else _GLOBAL for i in range(count)]
    period = keys.size("sliding_window_pattern", keys.size("_sliding_window_pattern", 6))
    return [_SLIDING if (i + 1) % period else _GLOBAL for i in range(count)]


def _rotary(keys: Metadata, layer_type: str, has_own_base: bool) -> Rotary:
    """Version 4 has `rope_theta` and `rope_scaling`. Version 5 has `rope_parameters`, maybe by layer type."""
    rope = keys.section("rope_scaling" if keys.values.get("rope_scaling") else "rope_parameters")
    if _GLOBAL in rope or _SLIDING in rope:
        rope = rope.section(layer_type)
    elif has_own_base:
        rope = keys.section("rope_parameters").section(layer_type)
    base = keys.number("rope_local_base_freq" if has_own_base else "rope_theta", 10_000.0)
    rotary = Rotary(rope.number("rope_theta", base))
    rope.refuse_unless("partial_rotary_factor", 1)
    kind = rope.choice(
        "rope_type" if "rope_type" in rope else "type", ("default", "linear", "llama3"), "default"
    )
    if kind == "linear":
        return replace(rotary, linear_factor=rope.number("factor"))
    if kind == "llama3":
        factors = [rope.number(name) for name in ("factor", "low_freq_factor", "high_freq_factor")]
        original = rope.size("original_max_position_embeddings", keys.size("max_position_embeddings"))
        if factors[1] >= factors[2]:
            raise InvalidModel(f"`low_freq_factor` in `{keys.file}` should be below `high_freq_factor`")
        return replace(rotary, scaling=Llama3Scaling(factors[0], factors[1], factors[2], original))
    return rotary
