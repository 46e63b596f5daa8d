"""GPT-2, written with oxfuse. One compiled function reads a whole passage or one more token."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

import oxfuse as ox

DEFAULT_MODEL = "distilbert/distilgpt2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]
# The settings of the transformers library that would need another network, with the values written here.
_ASSUMED = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


def find_model(name: str) -> Path:
    """The folder of that name, or else that of the model on the Hugging Face Hub."""
    return Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=FILES))


def forward(
    weights: dict[str, Any], config: dict[str, Any], tokens: Any, cache: Sequence[Any]
) -> tuple[Any, list[Any]]:
    """The logits after each token, and the tokens' entries for each layer's cache: keys beside values."""

    def norm(x: Any, name: str) -> Any:
        scale, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return ox.nn.layer_norm(x, scale, bias, eps=config["layer_norm_epsilon"])

    def linear(x: Any, name: str) -> Any:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    width, heads = config["n_embd"], config["n_head"]

    def by_head(x: Any) -> Any:
        return x.reshape(x.shape[0], heads, width // heads).swapaxes(0, 1)

    positions = ox.arange(tokens.shape[0]) + cache[0].shape[0]
    x = ox.nn.embedding(tokens, weights["wte.weight"]) + ox.nn.embedding(positions, weights["wpe.weight"])
    entries = []
    for i, earlier in enumerate(cache):
        queries, entry = ox.split(linear(norm(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn"), [width], axis=1)
        keys, values = ox.split(ox.concat([earlier, entry]), 2, axis=1)
        attended = ox.nn.attention(by_head(queries), by_head(keys), by_head(values), causal=True)
        x = x + linear(attended.swapaxes(0, 1).reshape(x.shape), f"h.{i}.attn.c_proj")
        hidden = ox.nn.gelu(linear(norm(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc"), approximate="tanh")
        x = x + linear(hidden, f"h.{i}.mlp.c_proj")
        entries.append(entry)
    return norm(x, "ln_f") @ weights["wte.weight"].T, entries


class GPT2:
    """A model that remembers what it has read. `head` turns logits into what `read` returns."""

    def __init__(self, folder: Path, head: Callable[[Any], Any] = ox.positive, **options: Any) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        for setting, assumed in _ASSUMED.items():
            if config.get(setting, assumed) != assumed:
                raise ValueError(f"its {setting} is {config[setting]!r}, not {assumed!r}")
        weights = {
            name.removeprefix("transformer."): weight.astype(np.float32, copy=False)
            for name, weight in load_file(folder / "model.safetensors").items()
        }

        def network(tokens: Any, cache: Sequence[Any]) -> tuple[Any, ...]:
            logits, entries = forward(weights, config, tokens, cache)
            return head(logits), *entries

        self.context: int = config["n_positions"]
        self.first_token: int = config["bos_token_id"]
        layers, width = config["n_layer"], 2 * config["n_embd"]
        graph = ox.trace(network, ox.Spec(["new"], "int64"), [ox.Spec(["past", width])] * layers)
        self._model = ox.compile(graph, picklable=False, **options)
        self._cache = np.empty((layers, self.context, width), np.float32)
        self._length = 0

    def forget(self) -> None:
        self._length = 0

    def read(self, tokens: Sequence[int]) -> NDArray[Any]:
        """A row for each token, about the one after it. The bits do not depend on how the text is cut up."""
        start, stop = self._length, self._length + len(tokens)
        predictions, *entries = self._model.run([np.array(tokens, np.int64), *self._cache[:, :start]])
        self._cache[:, start:stop], self._length = entries, stop
        return predictions
