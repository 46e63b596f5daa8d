"""Tiny seeded models, saved as transformers and llama.cpp's converter save them."""

import json
import math
from dataclasses import dataclass

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from oxfuse import llm

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
SIZES = {
    "vocab_size": 288,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 600,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1000.0,
    "eos_token_id": 258,
}
FAMILIES = {
    "llama": {"model_type": "llama", "attention_bias": True, "mlp_bias": True},
    "llama3": {"model_type": "llama", "rope_scaling": LLAMA3_ROPE, "tie_word_embeddings": True},
    "mistral": {"model_type": "mistral", "sliding_window": 3},
    "qwen2": {"model_type": "qwen2", "sliding_window": 3, "use_sliding_window": False},
    "qwen3": {"model_type": "qwen3", "head_dim": 16},
    "gemma3": {
        "model_type": "gemma3_text",
        "head_dim": 16,
        "query_pre_attn_scalar": 16,
        "sliding_window": 3,
        "sliding_window_pattern": 2,
        "rope_local_base_freq": 100.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "tie_word_embeddings": True,
    },
}
# What llama.cpp's converter computes, in PyTorch, from LLAMA3_ROPE.
ROPE_FREQS = np.array([1, 2.7651731967926025, 8, 8], np.float32)
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def byte_alphabet():
    """GPT-2's character for each byte."""
    visible = {*range(33, 127), *range(161, 173), *range(174, 256)}
    others = iter(range(256, 512))
    return [chr(byte if byte in visible else next(others)) for byte in range(256)]


SPECIAL = ["<s>", "<|im_start|>", "<|im_end|>"]
MERGES = ["Ġ t", "h e", "Ġt he", "1 2"]
TOKENS = [*byte_alphabet(), *SPECIAL, *(merge.replace(" ", "") for merge in MERGES)]


@dataclass
class Tiny:
    """A config.json and its weights, which float16 and bfloat16 hold exactly. Tests may edit both."""

    config: dict
    weights: dict
    folders: pytest.TempPathFactory

    @property
    def head_dim(self):
        return self.config.get("head_dim", self.config["hidden_size"] // self.config["num_attention_heads"])

    @property
    def is_gemma(self):
        return self.config["model_type"].startswith("gemma")

    def draw_weights(self):
        config, rng = self.config, np.random.default_rng(14)
        width, hidden, kind = config["hidden_size"], config["intermediate_size"], config["model_type"]
        q, kv = (config[f"num_{x}_heads"] * self.head_dim for x in ("attention", "key_value"))
        layer = {"self_attn.q_proj": (q, width), "self_attn.k_proj": (kv, width)}
        layer |= {"self_attn.v_proj": (kv, width), "self_attn.o_proj": (width, q)}
        layer |= {"mlp.gate_proj": (hidden, width), "mlp.up_proj": (hidden, width)}
        layer |= {"mlp.down_proj": (width, hidden)}
        biased = list(layer)[: 7 if config.get("mlp_bias") else 3 if kind == "qwen2" else 0]
        layer |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
        if kind == "qwen3" or self.is_gemma:
            layer |= {"self_attn.q_norm": (self.head_dim,), "self_attn.k_norm": (self.head_dim,)}
        if self.is_gemma:
            layer |= {"pre_feedforward_layernorm": (width,), "post_feedforward_layernorm": (width,)}
        shapes = {"model.embed_tokens.weight": (config["vocab_size"], width), "model.norm.weight": (width,)}
        if not config.get("tie_word_embeddings"):
            shapes["lm_head.weight"] = config["vocab_size"], width
        for i in range(config["num_hidden_layers"]):
            shapes |= {f"model.layers.{i}.{name}.weight": shape for name, shape in layer.items()}
            shapes |= {f"model.layers.{i}.{name}.bias": layer[name][:1] for name in biased}
        for name, shape in shapes.items():
            centre = 128 * ("norm" in name and not self.is_gemma)
            self.weights[name] = ((centre + rng.integers(-40, 41, shape)) / 128).astype(np.float32)

    def folder(self, dtype=ml_dtypes.bfloat16, shards=1, template=TEMPLATE):
        folder = self.folders.mktemp("model")
        names = ["model.safetensors"] if shards == 1 else [f"model-{i}.safetensors" for i in range(shards)]
        places = {tensor: names[i % shards] for i, tensor in enumerate(self.weights)}
        for name in names:
            own = {tensor: x.astype(dtype) for tensor, x in self.weights.items() if places[tensor] == name}
            save_file(own, folder / name)
        as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
        files = {
            "config.json": self.config,
            "tokenizer_config.json": {"chat_template": template, "bos_token": {"content": "<s>"}},
            "tokenizer.json": {
                "version": "1.0",
                "added_tokens": [{"id": TOKENS.index(x), "content": x, **flags} for x in SPECIAL],
                "pre_tokenizer": as_bytes,
                "decoder": as_bytes,
                "model": {"type": "BPE", "vocab": {x: i for i, x in enumerate(TOKENS)}, "merges": MERGES},
            },
        }
        if shards > 1:
            files["model.safetensors.index.json"] = {"weight_map": places}
        for name, contents in files.items():
            (folder / name).write_text(json.dumps(contents), "utf-8")
        return folder

    def gguf_keys(self):
        config = self.config
        architecture = {"mistral": "llama", "gemma3_text": "gemma3"}.get(kind := config["model_type"], kind)
        own = {
            "block_count": config["num_hidden_layers"],
            "context_length": config["max_position_embeddings"],
            "embedding_length": config["hidden_size"],
            "feed_forward_length": config["intermediate_size"],
            "attention.head_count": config["num_attention_heads"],
            "attention.head_count_kv": config["num_key_value_heads"],
            "attention.key_length": config.get("head_dim"),
            "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
            "attention.sliding_window": None if kind == "qwen2" else config.get("sliding_window"),
            "attention.sliding_window_pattern": config.get("sliding_window_pattern"),
            "rope.freq_base": config["rope_theta"],
            "rope.freq_base_swa": config.get("rope_local_base_freq"),
        }
        if self.is_gemma:
            own |= {"rope.scaling.type": "linear", "rope.scaling.factor": config["rope_scaling"]["factor"]}
        padding = config["vocab_size"] - len(TOKENS)
        return {f"{architecture}.{key}": value for key, value in own.items()} | {
            "general.architecture": architecture,
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.pre": "gpt-2",
            "tokenizer.ggml.tokens": TOKENS + [f"[PAD{i}]" for i in range(padding)],
            "tokenizer.ggml.token_type": [3 if token in SPECIAL else 1 for token in TOKENS] + [5] * padding,
            "tokenizer.ggml.merges": MERGES,
            "tokenizer.ggml.bos_token_id": TOKENS.index("<s>"),
            "tokenizer.ggml.eos_token_id": config["eos_token_id"],
            "tokenizer.chat_template": TEMPLATE,
        }

    def gguf(self, keys=(), encode=lambda name, matrix: (matrix, None), **options):
        """`keys` replace the file's own. `encode` gives a matrix's data, and its type if that is packed."""
        keys = self.gguf_keys() | dict(keys)
        architecture = self.gguf_keys()["general.architecture"]
        path = self.folders.mktemp("model") / "tiny.gguf"
        file = gguf.GGUFWriter(path, keys.pop("general.architecture"), **options)
        for key, value in keys.items():
            if value is not None:
                file.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 8)
        for theirs, x in self.weights.items():
            name = names.get_name(theirs, try_suffixes=(".weight", ".bias"))
            if self.is_gemma and "post_attention_layernorm" in theirs:
                name = f"blk.{theirs.split('.')[2]}.post_attention_norm.weight"
            if architecture == "llama" and ("q_proj" in theirs or "k_proj" in theirs):
                x = x.reshape(-1, 2, self.head_dim // 2, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)
            if self.is_gemma and "norm" in name:
                x = x + 1
            data, packed = encode(name, x) if x.ndim == 2 else (x, None)
            file.add_tensor(name, data, raw_dtype=packed)
        if self.config.get("rope_scaling") == LLAMA3_ROPE:
            file.add_tensor("rope_freqs.weight", ROPE_FREQS)
        file.write_header_to_file()
        file.write_kv_data_to_file()
        file.write_tensors_to_file()
        file.close()
        return min(path.parent.iterdir())

    def float64_logits(self, tokens):
        """The textbook computation, which shares nothing with oxfuse."""
        config, size, count = self.config, self.head_dim, len(tokens)
        w = {name: x.astype(np.float64) for name, x in self.weights.items()}

        def norm(x, name):
            scale = w[f"{name}.weight"] + self.is_gemma
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * scale

        def linear(x, name):
            return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

        def rotate(x, is_local):
            base = config["rope_local_base_freq" if is_local and self.is_gemma else "rope_theta"]
            speeds = base ** -(np.arange(0, size, 2) / size)
            scaling = {} if is_local else config.get("rope_scaling", {})
            if scaling == LLAMA3_ROPE:
                kept = np.clip((64 * speeds / math.tau - 1) / (4 - 1), 0, 1)
                speeds = speeds * (kept + (1 - kept) / 8)
            elif scaling:
                speeds = speeds / scaling["factor"]
            turned = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * np.exp(
                1j * np.outer(range(count), speeds)
            )
            return np.concatenate([turned.real, turned.imag], -1)

        x = w["model.embed_tokens.weight"][tokens] * (
            math.sqrt(config["hidden_size"]) if self.is_gemma else 1
        )
        for i in range(config["num_hidden_layers"]):
            at = f"model.layers.{i}."
            is_local = config["model_type"] == "mistral" or (self.is_gemma and i % 2 == 0)
            y = norm(x, at + "input_layernorm")
            q, k, v = (
                linear(y, f"{at}self_attn.{name}_proj").reshape(count, -1, size).swapaxes(0, 1)
                for name in "qkv"
            )
            if at + "self_attn.q_norm.weight" in w:
                q, k = norm(q, at + "self_attn.q_norm"), norm(k, at + "self_attn.k_norm")
            k, v = (np.repeat(each, len(q) // len(each), 0) for each in (k, v))
            scores = (
                rotate(q, is_local)
                @ rotate(k, is_local).mT
                / math.sqrt(config.get("query_pre_attn_scalar", size))
            )
            behind = np.subtract.outer(range(count), range(count))
            e = np.exp(scores) * (
                (behind >= 0) & (behind < (config["sliding_window"] if is_local else count))
            )
            y = linear(
                (e / e.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(count, -1), at + "self_attn.o_proj"
            )
            x = x + (norm(y, at + "post_attention_layernorm") if self.is_gemma else y)
            y = norm(x, at + ("pre_feedforward_layernorm" if self.is_gemma else "post_attention_layernorm"))
            gate = linear(y, at + "mlp.gate_proj")
            gate = gate / (
                1 + np.exp(-(math.sqrt(8 / math.pi) * (gate + 0.044715 * gate**3) if self.is_gemma else gate))
            )
            y = linear(gate * linear(y, at + "mlp.up_proj"), at + "mlp.down_proj")
            x = x + (norm(y, at + "post_feedforward_layernorm") if self.is_gemma else y)
        return norm(x, "model.norm") @ w.get("lm_head.weight", w["model.embed_tokens.weight"]).T


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Makes a Tiny of a family, with these changes to its config."""

    def make(family="llama", **changes):
        model = Tiny(SIZES | FAMILIES[family] | changes, {}, tmp_path_factory)
        model.draw_weights()
        return model

    return make


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="session")
def folder(tiny):
    return tiny().folder()


@pytest.fixture(scope="session")
def lm(folder):
    return llm.load(folder)
