"""Arrays that nest in dicts, lists and tuples, as one safetensors file."""

import json
from typing import Any

import numpy as np

from oxfuse.errors import DuplicateName, InvalidTensorFile, TypeRule
from oxfuse.formats.files import AnyPath, read_bytes, write_whole
from oxfuse.frontend import trees
from oxfuse.frontend.lazy.tensor import Tensor, realize
from oxfuse.graph.dtypes import Data, as_dtype, check_unmasked

# The entry of a file's metadata that holds the nesting, as JSON. Other readers see only the names.
_NESTING = "oxfuse.nesting"


def save_weights(path: AnyPath, weights: Any) -> None:
    """Write each array under its path in the tree, such as `layers.0.bias`, whole or not at all."""
    from oxfuse.formats.tensors import write_safetensors  # It is slow to import.

    realize(*trees.leaves(weights, Tensor))
    arrays: dict[str, Data] = {}

    def nesting(tree: Any, name: str) -> Any:
        if tree is None:
            return None
        if (children := trees.children(tree)) is None:
            if name in arrays:
                raise DuplicateName(f"two weights are named `{name}`", name=name)
            check_unmasked(tree)
            arrays[name] = np.asarray(tree, as_dtype(np.asarray(tree).dtype))
            return name
        if not all(isinstance(key, str | int) for key in children):
            raise TypeRule(f"the keys of weights are strings or integers, not {list(children)}")
        items = [(key, nesting(x, f"{name}.{key}" if name else str(key))) for key, x in children.items()]
        return type(tree).__name__ if type(tree) in (list, tuple) else "dict", items

    metadata = {_NESTING: json.dumps(nesting(weights, ""))}
    try:
        data = write_safetensors(list(arrays.items()), metadata)
    except Exception as error:  # The library has classes of its own.
        raise InvalidTensorFile(f"cannot write `{path}`: {error}") from None
    write_whole((path, data))


def load_weights(path: AnyPath, like: Any = None) -> Any:
    """The NumPy arrays of a safetensors file, nested as `save_weights` got them, or else by name.

    With `like`, they take the places of that tree's leaves. A named tuple needs it, or returns as a dict.
    """
    from oxfuse.formats.tensors import read_safetensors  # It is slow to import.

    data = read_bytes(path)
    try:
        arrays = {name: np.require(array, requirements="W") for name, array in read_safetensors(data)}
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        nesting = (header.get("__metadata__") or {}).get(_NESTING)
        if like is None:
            return arrays if nesting is None else _nested(json.loads(nesting), arrays)
    except Exception as error:
        raise InvalidTensorFile(f"`{path}` is not a valid file of weights: {error}") from None
    places = trees.named_leaves(like, "")

    def found(leaf: Any) -> Data | None:
        name, _ = next(places)
        if leaf is not None and name not in arrays:
            raise InvalidTensorFile(f"`{path}` has no weight `{name}`")
        return None if leaf is None else arrays[name]

    return trees.mapped(found, like)


def _nested(nesting: Any, arrays: dict[str, Data]) -> Any:
    if nesting is None or isinstance(nesting, str):
        return None if nesting is None else arrays[nesting]
    kind, items = nesting
    children = {key: _nested(child, arrays) for key, child in items}
    return children if kind == "dict" else {"list": list, "tuple": tuple}[kind](children.values())
