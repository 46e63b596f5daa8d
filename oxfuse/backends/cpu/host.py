"""The actions of nodes that no plan can hold: those with strings, or with a size that data decides."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from oxfuse._kernels.lookup import NGrams, Positions
from oxfuse._kernels.patterns import separated, tokens
from oxfuse._kernels.suppression import suppress
from oxfuse.backends.cpu.automata import pattern_of
from oxfuse.backends.executable import Seed
from oxfuse.backends.host import Action
from oxfuse.backends.profile import Label, profiled, timed
from oxfuse.errors import TypeRule, index_out_of_range
from oxfuse.graph.dtypes import INT64, OBJECT, Data
from oxfuse.graph.model import Node
from oxfuse.graph.primitives.strings import MARKS, Tokenizer, ngram_tables
from oxfuse.graph.sizes import Sizes

_Function = Callable[[Sequence[Data], Sizes], list[Data]]
# The pieces of all texts, and how many each text has.
_Pieces = tuple[list[str], list[int]]


def has_action(node: Node) -> bool:
    match node.op:
        case "reshape" | "take":
            return node.output.dtype == OBJECT
        case "string_split":
            return bool(node.attributes["by"] == "delimiter")
        case "lookup" | "count_ngrams":
            return all(table.weight for table in node.inputs[1:])
    return node.op in _MAKERS


def action_for(node: Node) -> Action:
    action, label = _MAKERS[node.op](node, **node.attributes), Label.of(node.op, [node], (), node.origin)

    def run(operands: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        if (steps := profiled.get()) is None:
            return action(operands, sizes)
        start = time.monotonic()
        results = action(operands, sizes)
        steps += timed([label._replace(shape=results[0].shape)], [start, time.monotonic()], sizes)
        return results

    return run


def _reshape(node: Node, **_: Any) -> _Function:
    shape = node.output.shape
    return lambda operands, sizes: [operands[0].reshape(sizes.shape(shape))]


def _take(node: Node, axis: int) -> _Function:
    shape = node.output.shape

    def run(operands: Sequence[Data], sizes: Sizes) -> list[Data]:
        x, indices = operands
        try:
            if x.size:  # NumPy does not check the indices where there is nothing to take.
                return [np.asarray(x.take(indices, axis), OBJECT)]
        except IndexError:
            pass
        if (outside := indices[(indices < -x.shape[axis]) | (indices >= x.shape[axis])]).size:
            raise index_out_of_range(int(outside[0]), x.shape[axis])
        return [np.empty(sizes.shape(shape), OBJECT)]

    return run


def _nonzero(node: Node, **_: Any) -> _Function:
    return lambda operands, sizes: [*operands[0].nonzero()]


def _suppress(node: Node, **_: Any) -> _Function:
    return lambda operands, sizes: [suppress(*operands)]


def _lookup(node: Node) -> _Function:
    (keys,) = _tables(node)
    find = Positions(keys).of
    return lambda operands, sizes: [find(operands[0])]


def _tables(node: Node) -> list[Data]:
    return [table.weight.array() for table in node.inputs[1:] if table.weight]


def _strings(texts: list[str], shape: tuple[int, ...]) -> Data:
    return np.fromiter(texts, OBJECT, len(texts)).reshape(shape)


def _concat(node: Node) -> _Function:
    return lambda operands, sizes: [np.asarray(operands[0] + operands[1], OBJECT)]


def _case(node: Node, upper: bool) -> _Function:
    change = str.upper if upper else str.lower

    def carefully(text: str) -> str:
        """Python changes the letters one for one, unless one becomes several or is a sigma."""
        if len(changed := change(text)) == len(text) and "Σ" not in text:
            return changed
        return "".join([new if len(new := change(letter)) == 1 else letter for letter in text])

    def run(operands: Sequence[Data], sizes: Sizes) -> list[Data]:
        texts = operands[0].ravel().tolist()
        return [_strings([change(x) if x.isascii() else carefully(x) for x in texts], operands[0].shape)]

    return run


def _match(node: Node, pattern: str) -> _Function:
    matches = pattern_of(pattern).matches
    return lambda operands, sizes: [matches(operands[0].ravel().tolist()).reshape(operands[0].shape)]


def _padded(pieces: list[str], counts: Data, pad: str) -> Data:
    padded = np.empty((*counts.shape, counts.max(initial=0)), OBJECT)
    padded.fill(pad)
    padded[np.arange(padded.shape[-1]) < counts[..., None]] = _strings(pieces, (len(pieces),))
    return padded


def _split(node: Node, text: str, limit: int, **_: Any) -> _Function:
    def run(operands: Sequence[Data], sizes: Sizes) -> list[Data]:
        pieces: list[str] = []
        counts = []
        for x in operands[0].ravel().tolist():
            pieces += (parts := x.split(text, limit) if text and x else x.strip().split(None, limit))
            counts.append(len(parts))
        counted = np.array(counts, INT64).reshape(operands[0].shape)
        return [_padded(pieces, counted, ""), counted]

    return run


def _splitter(tokenizer: Tokenizer) -> Callable[[Data], _Pieces]:
    patterns = list(map(pattern_of, tokenizer.patterns))
    split = partial(separated, patterns) if tokenizer.separates else partial(tokens, patterns[0])

    def run(texts: Data) -> _Pieces:
        try:
            pieces, counts = split(tokenizer.shortest, texts.ravel().tolist())
        except UnicodeDecodeError as error:
            raise TypeRule(f"a pattern cuts a character in two, which leaves {error.object!r}") from None
        if not (tokenizer.marks and pieces):
            return pieces, counts
        rest = iter(pieces)
        marked = chain.from_iterable([MARKS[0], *islice(rest, count), MARKS[1]] for count in counts)
        return list(marked), [count + 2 for count in counts]

    return run


def _tokenize(node: Node, tokenizer: Tokenizer, **_: Any) -> _Function:
    split = _splitter(tokenizer)

    def run(operands: Sequence[Data], sizes: Sizes) -> list[Data]:
        pieces, counts = split(operands[0])
        return [_padded(pieces, np.array(counts, INT64).reshape(operands[0].shape), tokenizer.pad)]

    return run


def _count_ngrams(
    node: Node, counts: tuple[int, ...], skips: int, width: int, tokenizer: Tokenizer | None
) -> _Function:
    pool, columns = _tables(node)
    # A token's number is the position of its last mention in the pool.
    vocabulary = Positions(pool)
    count = NGrams(ngram_tables(vocabulary.of(pool), columns, counts, width), len(pool), width, skips).count
    if tokenizer is None:
        return lambda x, sizes: [count(vocabulary.of(x[0].ravel()), [x[0].shape[1]] * len(x[0]), -1)]
    split, (pad,) = _splitter(tokenizer), vocabulary.of_strings([tokenizer.pad]).tolist()

    def run(operands: Sequence[Data], sizes: Sizes) -> list[Data]:
        pieces, lengths = split(operands[0])
        return [count(vocabulary.of_strings(pieces), lengths, pad)]

    return run


_MAKERS: dict[str, Callable[..., _Function]] = {
    "reshape": _reshape,
    "take": _take,
    "nonzero": _nonzero,
    "suppress": _suppress,
    "lookup": _lookup,
    "string_concat": _concat,
    "string_case": _case,
    "string_match": _match,
    "string_split": _split,
    "tokenize": _tokenize,
    "count_ngrams": _count_ngrams,
}
