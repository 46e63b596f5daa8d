"""A model's files, checked against each other, with the weights still on disk."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from oxfuse.errors import InvalidModel, UnsupportedModel
from oxfuse.graph.dtypes import Data
from oxfuse.llm.config import Config
from oxfuse.llm.tokenizer import Tokenizer

# GGUF and safetensors spell these alike.
FLOAT_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


@dataclass(frozen=True)
class StoredTensor:
    type: str
    """One of FLOAT_TYPES, or the name of a block format such as Q4_0."""
    shape: tuple[int, ...]
    read: Callable[[], Data]
    """A private copy: floats of that shape, or the bytes of each row's blocks."""


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    tensors: Mapping[str, StoredTensor]
    """Those of `Config.tensor_shapes`. Tied embeddings are one tensor under two names."""
    tokenizer: Tokenizer | None
    eos: frozenset[int]
    """The tokens that the files say end a text."""
    files: tuple[Path, ...]


def decoder_tensors(
    config: Config, stored: Mapping[str, StoredTensor], spelled: Callable[[str], str] = str
) -> dict[str, StoredTensor]:
    """The stored tensors under the decoder's names. `spelled` gives the file's name for each of those."""
    tensors, unused = {}, dict(stored)
    for name, shape in config.tensor_shapes():
        theirs = spelled(name)
        if (tensor := unused.pop(theirs, None)) is None:
            raise InvalidModel(f"the tensor `{theirs}` is missing")
        if tensor.shape != shape:
            raise InvalidModel(
                f"the tensor `{theirs}` is {list(tensor.shape)}, and the model's sizes make it {list(shape)}"
            )
        if len(shape) == 1 and tensor.type not in FLOAT_TYPES:
            raise UnsupportedModel(f"the vector `{theirs}` has the type {tensor.type}", name=tensor.type)
        tensors[name] = tensor
    for name in unused:
        raise UnsupportedModel(f"the tensor `{name}` has no place in this architecture", name=name)
    return tensors
