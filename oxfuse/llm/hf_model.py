"""A checkpoint from a folder that transformers saved."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from oxfuse.errors import FileError, InvalidModel, UnsupportedModel
from oxfuse.formats.files import accessing, read_bytes
from oxfuse.graph.dtypes import Data, as_dtype
from oxfuse.llm.chat import ChatTemplate
from oxfuse.llm.checkpoint import FLOAT_TYPES, Checkpoint, StoredTensor, decoder_tensors
from oxfuse.llm.config import Config
from oxfuse.llm.hf_config import hf_config, text_settings
from oxfuse.llm.metadata import Metadata
from oxfuse.llm.tokenizer import Tokenizer

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
# All that is read beside the weights.
SETTINGS_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    _INDEX,
)

_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
_OUTER_NAMES = {
    "token_embd.weight": _EMBEDDING,
    "output_norm.weight": "model.norm.weight",
    "output.weight": _HEAD,
}
_LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "post_ffw_norm": "post_feedforward_layernorm",
}


def read_hf_model(folder: Path) -> Checkpoint:
    file = _json(folder / "config.json")
    model_type, keys = text_settings(file)
    config = hf_config(model_type, keys)
    shards = [folder / name for name in shard_names(folder)]
    stored = _stored_tensors(shards)
    if keys.flag("tie_word_embeddings"):
        _tie(stored)
    tensors = decoder_tensors(config, stored, partial(_spelled, config))
    tokenizer = _tokenizer(folder)
    eos = {
        *_token_ids(file),
        *_token_ids(keys),
        *_token_ids(_optional_json(folder / "generation_config.json")),
    }
    settings = [folder / name for name in SETTINGS_FILES if (folder / name).exists()]
    return Checkpoint(config, tensors, tokenizer, frozenset(eos), (*settings, *shards))


def check_supported(folder: Path) -> None:
    """All that config.json alone can tell."""
    hf_config(*text_settings(_json(folder / "config.json")))


def shard_names(folder: Path) -> list[str]:
    if (folder / _WEIGHTS).exists() or not (folder / _INDEX).exists():
        return [_WEIGHTS]
    shards = _json(folder / _INDEX).section("weight_map")
    names = sorted({shards.text(tensor) for tensor in shards.values})
    for name in names:
        if Path(name).name != name or not name.isprintable():
            raise InvalidModel(f"`{folder / _INDEX}` names `{name}`, which is not a file of its folder")
    return names


def _json(path: Path) -> Metadata:
    try:
        values = json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise InvalidModel(f"`{path}` is not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise InvalidModel(f"`{path}` should hold a JSON object")
    return Metadata(values, str(path))


def _optional_json(path: Path) -> Metadata:
    return _json(path) if path.exists() else Metadata({}, str(path))


def _token_ids(keys: Metadata, key: str = "eos_token_id") -> list[int]:
    if isinstance(keys.values.get(key), list):
        return keys.items(key, int)
    return [keys.size(key, minimum=-1)] if key in keys else []


@contextmanager
def _opened(shard: Path) -> Iterator[Any]:
    try:
        with accessing(shard), safe_open(shard, "numpy", backend="pread") as file:
            yield file
    except SafetensorError as error:
        raise InvalidModel(f"`{shard}` is truncated, or is not a safetensors file: {error}") from None


def _read_tensor(shard: Path, name: str, kind: str) -> Data:
    with _opened(shard) as file:
        dtype = as_dtype(FLOAT_TYPES[kind])  # First, so that NumPy knows the name that safetensors gives it.
        return np.asarray(file.get_tensor(name), dtype)


def _stored_tensors(shards: list[Path]) -> dict[str, StoredTensor]:
    stored = {}
    for shard in shards:
        if not shard.is_file():
            raise FileError(f"`{shard}` is missing, and only safetensors weights are read", path=str(shard))
        with _opened(shard) as file:
            for name in file.offset_keys():
                if (plain := _decoder_name(name)) is None:
                    continue
                entry = file.get_slice(name)
                if (kind := entry.get_dtype()) not in FLOAT_TYPES:
                    problem = f"the tensor `{name}` has the type {kind}; oxfuse runs {', '.join(FLOAT_TYPES)}"
                    raise UnsupportedModel(problem, name=kind)
                if plain in stored:
                    raise InvalidModel(f"the tensor `{name}` is stored twice")
                stored[plain] = StoredTensor(
                    kind, tuple(entry.get_shape()), partial(_read_tensor, shard, name, kind)
                )
    return stored


def _decoder_name(name: str) -> str | None:
    """As a text-only model spells it. None for Gemma's vision tower, and for old files' rotary tables."""
    if name.removeprefix("model.").startswith(("vision_tower.", "multi_modal_projector.")):
        return None
    return None if name.endswith("rotary_emb.inv_freq") else name.replace("language_model.", "", 1)


def _tie(stored: dict[str, StoredTensor]) -> None:
    """Files hold either matrix, or both. Two that differ stay apart, as they do in transformers."""
    found = [stored[name] for name in (_EMBEDDING, _HEAD) if name in stored]
    if len(found) == 1 or (found and _same(*found)):
        stored[_EMBEDDING] = stored[_HEAD] = found[0]


def _same(a: StoredTensor, b: StoredTensor) -> bool:
    return (a.type, a.shape) == (b.type, b.shape) and np.array_equal(
        a.read().reshape(-1).view(np.uint16), b.read().reshape(-1).view(np.uint16)
    )


def _spelled(config: Config, name: str) -> str:
    if name in _OUTER_NAMES:
        return _OUTER_NAMES[name]
    _, layer, part, kind = name.split(".")
    # With only two norms in a layer, transformers names the second for what it follows.
    if part == "ffn_norm" and not config.family.post_norms:
        part = "post_attention_norm"
    return f"model.layers.{layer}.{_LAYER_NAMES[part]}.{kind}"


def _tokenizer(folder: Path) -> Tokenizer | None:
    if not (path := folder / "tokenizer.json").exists():
        return None
    keys = _optional_json(folder / "tokenizer_config.json")
    names = {}
    for file in _optional_json(folder / "special_tokens_map.json"), keys:
        for role in "bos_token", "eos_token", "unk_token", "pad_token":
            if role in file:
                is_object = isinstance(file.values[role], dict)
                names[role] = file.section(role).text("content") if is_object else file.text(role)
    source = _template_source(folder, keys)
    template = ChatTemplate(source, names) if source else None
    return Tokenizer(_text(path), str(path), template, eos=names.get("eos_token"))


def _text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidModel(f"`{path}` is not UTF-8 text") from None


def _template_source(folder: Path, keys: Metadata) -> str:
    if (path := folder / "chat_template.jinja").exists():
        return _text(path)
    if "chat_template" not in keys:
        keys = _optional_json(folder / "chat_template.json")
    if not isinstance(keys.values.get("chat_template"), list):
        return keys.text("chat_template", "")
    named = (Metadata(entry, keys.file) for entry in keys.items("chat_template", dict))
    return next((entry.text("template") for entry in named if entry.text("name") == "default"), "")
