"""Writes the vocabulary in a GGUF file as the tokenizer.json that the `tokenizers` library reads."""

import json
from collections import Counter
from typing import Any

from oxfuse.errors import InvalidModel
from oxfuse.llm.chat import ChatTemplate
from oxfuse.llm.metadata import Metadata
from oxfuse.llm.tokenizer import Tokenizer

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED = 1, 2, 3, 4, 5
_SPACE = "▁"
# How files say that they have no such token.
_NO_TOKEN = (None, -1, 2**32 - 1)

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN2 = _LLAMA3.replace(r"\p{N}{1,3}", r"\p{N}")
_TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LLAMA3_NAMES = ("llama-bpe", "llama3", "llama-v3", "falcon3")
_QWEN2_NAMES = ("qwen2", "deepseek-r1-qwen")
_TEKKEN_NAMES = ("tekken", "pixtral")
# GGUF only names the patterns that split a text into words. They apply in turn.
_SPLITS = {
    "default": [r"[\p{P}\$\+<=>\^~\|]+", _GPT2, r"\p{N}+", r"[0-9][0-9][0-9]"],
    "gpt-2": [_GPT2],
    "deepseek-coder": [
        r"[\r\n]",
        r"\s?\p{L}+",
        r"\s?\p{P}+",
        "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+",
        r"\p{N}",
    ],
    **{name: [r"\p{N}", _GPT2] for name in ("smollm", "starcoder", "refact")},
    **{name: [_LLAMA3] for name in (*_LLAMA3_NAMES, "smaug-bpe", "dbrx")},
    **{name: [_QWEN2] for name in _QWEN2_NAMES},
    **{name: [_TEKKEN] for name in _TEKKEN_NAMES},
}


def end_tokens(keys: Metadata) -> frozenset[int]:
    names = (f"tokenizer.ggml.{role}_token_id" for role in ("eos", "eot", "eom"))
    return frozenset(keys.size(name, minimum=0) for name in names if keys.values.get(name) not in _NO_TOKEN)


def gguf_tokenizer(keys: Metadata) -> Tokenizer | None:
    kind = keys.choice("tokenizer.ggml.model", ("gpt2", "llama", "none", "no_vocab"), "none")
    if kind in ("none", "no_vocab"):
        return None
    tokens = keys.items("tokenizer.ggml.tokens", str)
    types = [_NORMAL] * len(tokens)
    if "tokenizer.ggml.token_type" in keys:
        types = keys.items("tokenizer.ggml.token_type", int, len(tokens))
    # The library needs a name of its own for each id. These stand-ins are llama.cpp's.
    if "" in tokens:
        types = [type if token else _UNUSED for token, type in zip(tokens, types)]
        tokens = [token or f"[EMPTY_{number}]" for number, token in enumerate(tokens)]
    vocabulary = dict(zip(tokens, range(len(tokens))))
    if len(vocabulary) < len(tokens):
        raise InvalidModel(f"`{keys.file}` has the token {Counter(tokens).most_common(1)[0][0]!r} twice")
    roles = _roles(keys, len(tokens))
    if kind == "gpt2":
        pre = keys.choice("tokenizer.ggml.pre", _SPLITS, "default")
        stages, adds_bos = _byte_level(keys, vocabulary, pre), pre in _LLAMA3_NAMES + _TEKKEN_NAMES
    else:
        stages, adds_bos = _sentencepiece(keys, vocabulary, types), True
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": number, "content": token, "special": type != _USER_DEFINED, **plain}
        for number, (token, type) in enumerate(zip(tokens, types))
        if type in (_UNKNOWN, _CONTROL, _USER_DEFINED)
    ]
    description = json.dumps({"version": "1.0", "added_tokens": added, **stages})
    del stages, vocabulary  # The library is about to make several copies of its own.
    names = {role: tokens[number] for role, number in roles.items()}
    source = keys.text("tokenizer.chat_template", "")
    adds_bos = keys.flag("tokenizer.ggml.add_bos_token", adds_bos) and "bos_token" in roles
    return Tokenizer(
        description,
        keys.file,
        ChatTemplate(source, names) if source else None,
        prefix=[roles["bos_token"]] if adds_bos else [],
        unused={number for number, type in enumerate(types) if type == _UNUSED},
    )


def _roles(keys: Metadata, count: int) -> dict[str, int]:
    """The tokens that a chat template knows by name. Files spell an absent one as an id out of range."""
    roles = {}
    for role, name in ("bos", "bos"), ("eos", "eos"), ("unk", "unknown"), ("pad", "padding"):
        number = keys.values.get(f"tokenizer.ggml.{name}_token_id")
        if isinstance(number, int) and 0 <= number < count:
            roles[f"{role}_token"] = int(number)
    return roles


def _byte_level(keys: Metadata, vocabulary: dict[str, int], pre: str) -> dict[str, Any]:
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in _SPLITS[pre]
    ]
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    return {
        "normalizer": {"type": "NFC"} if pre in _QWEN2_NAMES else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, as_bytes]},
        "decoder": as_bytes,
        "model": {
            "type": "BPE",
            "ignore_merges": pre in _LLAMA3_NAMES + _TEKKEN_NAMES,
            "vocab": vocabulary,
            "merges": keys.items("tokenizer.ggml.merges", str) if "tokenizer.ggml.merges" in keys else [],
        },
    }


def _sentencepiece(keys: Metadata, vocabulary: dict[str, int], types: list[int]) -> dict[str, Any]:
    tokens = list(vocabulary)
    scores = [0.0] * len(tokens)
    if "tokenizer.ggml.scores" in keys:
        scores = keys.items("tokenizer.ggml.scores", float, len(tokens))
    # SentencePiece joins the two neighbours that make the token of the highest score.
    joinable = [number for number, type in enumerate(types) if type in (_NORMAL, _USER_DEFINED)]
    merges = [
        (token[:cut], token[cut:])
        for token in map(tokens.__getitem__, sorted(joinable, key=lambda number: -scores[number]))
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    encoding = [{"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}]
    decoding: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}]
    decoding += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if keys.flag("tokenizer.ggml.add_space_prefix", True):
        encoding.insert(0, {"type": "Prepend", "prepend": _SPACE})
        decoding.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "normalizer": {"type": "Sequence", "normalizers": encoding},
        "decoder": {"type": "Sequence", "decoders": decoding},
        "model": {
            "type": "BPE",
            "unk_token": tokens[types.index(_UNKNOWN)] if _UNKNOWN in types else None,
            "fuse_unk": True,
            "byte_fallback": "<0x00>" in vocabulary,
            "vocab": vocabulary,
            "merges": merges,
        },
    }
