"""Arguments and results that nest in tuples, lists and dicts."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Any, TypeAlias

from oxfuse.errors import TypeRule

# The container's type, a dict's keys and the children's structures. A leaf has None for a type,
# and its description in place of keys. Plain tuples, since `jit` hashes one on every call.
Structure: TypeAlias = tuple[Any, Any, tuple[Any, ...]]


def structure_of(tree: Any, describe: Callable[[Any], Hashable]) -> Structure:
    """The tree's nesting, with what `describe` says of each leaf, in order."""
    if isinstance(tree, dict):
        return dict, tuple(tree), tuple([structure_of(child, describe) for child in tree.values()])
    if isinstance(tree, (tuple, list)):
        return type(tree), None, tuple([structure_of(child, describe) for child in tree])
    return None, describe(tree), ()


def build(structure: Structure, leaf: Callable[[Any], Any]) -> Any:
    """A tree of this structure, with what `leaf` makes of each description, in order."""
    kind, keys, children = structure
    if kind is None:
        return leaf(keys)
    items = [build(child, leaf) for child in children]
    if kind is dict:
        return dict(zip(keys, items))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def mapped(function: Callable[[Any], Any], tree: Any, kind: type = object) -> Any:
    """A copy of the tree, with the function applied to each leaf of this kind, in order."""
    structure = structure_of(tree, lambda leaf: leaf)
    return build(structure, lambda leaf: function(leaf) if isinstance(leaf, kind) else leaf)


def leaves(tree: Any, kind: type = object) -> list[Any]:
    """The leaves of this kind, in order."""
    return [leaf for _, leaf in named_leaves(tree, "") if isinstance(leaf, kind)]


def children(tree: Any) -> dict[Any, Any] | None:
    """By key, field or position. None for a leaf."""
    if isinstance(tree, tuple | list):
        return dict(zip(getattr(tree, "_fields", range(len(tree))), tree))
    return tree if isinstance(tree, dict) else None


def named_leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each leaf under its path from `name`, such as `layers.0.weight`."""
    if (found := children(tree)) is None:
        yield name, tree
        return
    for key, child in found.items():
        yield from named_leaves(child, f"{name}.{key}" if name else str(key))


def refilled(tree: Any, items: Iterable[Any], kind: type = object) -> Any:
    """A copy of the tree, with the items in place of its leaves of this kind, in order."""
    remaining = iter(items)
    return mapped(lambda _: next(remaining), tree, kind)


def matched(model: Any, tree: Any, name: str) -> Iterator[tuple[str, Any, Any]]:
    """The path of each leaf of `model` but None, that leaf, and the one that `tree` has in its place."""
    wanted, found = children(model), children(tree)
    if wanted is None and found is None and (model is None) == (tree is None):
        if model is not None:
            yield name, model, tree
    elif wanted is None or found is None or _places(model) != _places(tree):
        raise TypeRule(f"`{name}` must be {_form(model)}, not {_form(tree)}")
    else:
        for (key, child), place in zip(wanted.items(), _places(model)):
            yield from matched(child, tree[place], f"{name}.{key}")


def _places(container: Any) -> Collection[Any]:
    return container.keys() if isinstance(container, dict) else range(len(container))


def _form(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"a dict of {list(tree)}"
    if isinstance(tree, tuple | list):
        return f"a {type(tree).__name__} of {len(tree)}"
    return "None" if tree is None else "an array"
