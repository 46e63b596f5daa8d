"""Einstein summation, as sums and matrix products in an order that no size affects."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from string import ascii_letters
from typing import Any, NamedTuple

from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import BOOL
from oxfuse.ops import reductions
from oxfuse.ops.array import Array
from oxfuse.ops.linalg import matmul
from oxfuse.ops.manipulation import diagonal
from oxfuse.ops.promotion import promote, widened
from oxfuse.ops.recording import require
from oxfuse.ops.shapes import broadcast_to, permute_dims, reshape

__all__ = ["einsum"]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_LETTERS: dict[Any, str] = {...: "...", **dict(enumerate(sorted(ascii_letters)))}


class _Term(NamedTuple):
    array: Array
    labels: list[str]

    def size(self, label: str) -> Dim:
        return self.array.shape[self.labels.index(label)] if label in self.labels else 1

    def grouped(self, groups: Sequence[Sequence[str]]) -> Array:
        """With one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group if label in self.labels]
        sizes = [dims.product(map(self.size, group)) for group in groups]
        return reshape(permute_dims(self.array, order), sizes)


def einsum(*arguments: Any, optimize: bool | Sequence[str | Sequence[int]] = False) -> Array:
    """`einsum(subscripts, *operands)`, or with a list of labels after each operand, as `numpy.einsum`.

    Operands contract from the left, unless `optimize` is a path from `numpy.einsum_path`.
    """
    if len(arguments) < 2:
        raise InvalidAttribute("einsum takes a string of subscripts, and then at least one operand")
    subscripts, *operands = arguments if isinstance(arguments[0], str) else _with_subscripts(arguments)
    steps = [range(len(operands))] if optimize is False else _steps(optimize)
    return _einsum(subscripts, steps, *promote(*operands))


def _with_subscripts(arguments: Sequence[Any]) -> list[Any]:
    """`a, [0, 1], b, [1], [0]` as `"AB,B->A", a, b`."""

    def text(labels: Any) -> str:
        try:
            return "".join(_LETTERS[label] for label in labels)
        except (KeyError, TypeError):
            raise InvalidAttribute("the labels of an operand are a list of 0 to 51 and `...`") from None

    output = f"->{text(arguments[-1])}" if len(arguments) % 2 else ""
    return [",".join(map(text, arguments[1::2])) + output, *arguments[:-1:2]]


def _steps(path: Any) -> list[Sequence[int]]:
    match path:
        case ["einsum_path", *steps] | [*steps] if all(isinstance(step, tuple | list) for step in steps):
            return [step for step in steps if not isinstance(step, str)]
    raise InvalidAttribute(
        "`optimize` is the list that `np.einsum_path(...)[0]` gives; a search would let sizes decide the bits"
    )


@widened
def _einsum(subscripts: str, steps: Sequence[Sequence[int]], *operands: Array) -> Array:
    inputs, output = _parse(subscripts, operands)
    terms = [_without_repeats(_Term(x, labels)) for x, labels in zip(operands, inputs)]
    for step in steps:
        if not (chosen := [term for i, term in enumerate(terms) if i in step]) or len(chosen) != len(step):
            raise InvalidAttribute(f"the path's step {step} does not choose among {len(terms)} operands")
        terms = [term for i, term in enumerate(terms) if i not in step]
        result, *waiting = chosen
        while waiting:
            following = waiting.pop(0)
            needed = {*output, *(label for term in terms + waiting for label in term.labels)}
            result = _contract(result, following, needed)
        terms.append(result)
    if len(terms) > 1:
        raise InvalidAttribute(f"the path leaves {len(terms)} operands, not one")
    return _summed(terms[0], output).grouped([[label] for label in output])


def _parse(subscripts: str, operands: Sequence[Array]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. An ellipsis counts down to 0 over its axes."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        raise InvalidAttribute(f"{subscripts!r} describes {len(texts)} operands, not {len(operands)}")

    def labels(text: str, unnamed: int) -> list[str]:
        if not (match := _TERM.fullmatch(text)):
            raise InvalidAttribute(f"subscripts are letters with at most one ellipsis, not {text!r}")
        return [*match[1], *map(str, reversed(range(unnamed if match[2] else 0))), *match[3]]

    spare = [x.ndim - len(labels(text, 0)) for text, x in zip(texts, operands)]
    inputs = list(map(labels, texts, spare))
    for text, found, x in zip(texts, inputs, operands):
        if len(found) != x.ndim:
            raise ShapeRule(f"the subscripts {text!r} do not fit the shape {dims.show(x.shape)}")
    counts = Counter(filter(str.isalpha, left))
    implicit = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    output = labels(right if arrow else implicit, max(spare))
    if len(set(output)) < len(output) or not set(filter(str.isalpha, right)) <= set(counts):
        raise InvalidAttribute(f"the result of {subscripts!r} repeats a subscript, or has a new one")
    return inputs, output


def _without_repeats(term: _Term) -> _Term:
    x, labels = term
    for second, label in enumerate(labels):
        if (first := labels.index(label)) < second:
            problem = f"the subscript {label!r} is repeated on unequal axes of {dims.show(x.shape)}"
            require(x.shape[first], "equals", x.shape[second], problem.__str__)
            others = [each for i, each in enumerate(labels) if i not in (first, second)]
            return _without_repeats(_Term(diagonal(x, 0, first, second), [*others, label]))
    return term


def _summed(term: _Term, needed: Collection[str]) -> _Term:
    x, labels = term
    if axes := [i for i, label in enumerate(labels) if label not in needed]:
        x = reductions.any(x, axes) if x.dtype == BOOL else reductions.sum(x, axes, dtype=x.dtype)
    return _Term(x, [label for label in labels if label in needed])


def _common_size(label: str, first: Dim, second: Dim) -> Dim:
    size = dims.broadcast(first, second)
    axis = f"the subscript {label!r}" if label.isalpha() else "an axis of the ellipsis"
    for given in (first, second):
        require(given, "stretches to", size, lambda: f"{axis} has the sizes {first} and {second}")
    return size


def _contract(a: _Term, b: _Term, needed: set[str]) -> _Term:
    a, b = _summed(a, {*needed, *b.labels}), _summed(b, {*needed, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    sizes = {label: _common_size(label, a.size(label), b.size(label)) for label in shared}
    inner = [label for label in shared if label not in needed]
    batch = [label for label in shared if label in needed]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))
    labels = batch + rows + columns
    if not inner:
        apart = [[label] for label in labels]
        return _Term(a.grouped(apart) * b.grouped(apart), labels)

    def broadcast(term: _Term) -> _Term:
        shape = [sizes[label] if label in inner else term.size(label) for label in term.labels]
        return _Term(broadcast_to(term.array, shape), term.labels)

    apart = [[label] for label in batch]
    product = matmul(
        broadcast(a).grouped([*apart, rows, inner]), broadcast(b).grouped([*apart, inner, columns])
    )
    return _Term(reshape(product, [*product.shape[:-2], *map(a.size, rows), *map(b.size, columns)]), labels)
