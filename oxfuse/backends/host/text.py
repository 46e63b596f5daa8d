"""The actions of the primitives that read or make text."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from oxfuse._kernels.lookup import NGrams, Positions
from oxfuse._kernels.patterns import separated, tokens
from oxfuse.backends.executable import Seed
from oxfuse.backends.host.automata import pattern_of
from oxfuse.backends.routines import Action
from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import INT64, OBJECT, Data
from oxfuse.graph.model import Node
from oxfuse.graph.primitives.strings import MARKS, Tokenizer, ngram_tables
from oxfuse.graph.sizes import Sizes

# The pieces of all texts, and how many each text has.
_Pieces = tuple[list[str], list[int]]


def _strings(texts: list[str], shape: tuple[int, ...]) -> Data:
    return np.fromiter(texts, OBJECT, len(texts)).reshape(shape)


def _concat(node: Node) -> Action:
    return lambda operands, sizes, seed: [np.asarray(operands[0] + operands[1], OBJECT)]


def _case(node: Node, upper: bool) -> Action:
    change = str.upper if upper else str.lower

    def carefully(text: str) -> str:
        """Python changes the letters one for one, unless one becomes several or is a sigma."""
        if len(changed := change(text)) == len(text) and "Σ" not in text:
            return changed
        return "".join([new if len(new := change(letter)) == 1 else letter for letter in text])

    def run(operands: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        texts = operands[0].ravel().tolist()
        return [_strings([change(x) if x.isascii() else carefully(x) for x in texts], operands[0].shape)]

    return run


def _match(node: Node, pattern: str) -> Action:
    matches = pattern_of(pattern).matches
    return lambda operands, sizes, seed: [matches(operands[0].ravel().tolist()).reshape(operands[0].shape)]


def _padded(pieces: list[str], counts: Data, pad: str) -> Data:
    padded = np.empty((*counts.shape, counts.max(initial=0)), OBJECT)
    padded.fill(pad)
    padded[np.arange(padded.shape[-1]) < counts[..., None]] = _strings(pieces, (len(pieces),))
    return padded


def _split(node: Node, text: str, limit: int, **_: Any) -> Action:
    def run(operands: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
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


def _tokenize(node: Node, tokenizer: Tokenizer, **_: Any) -> Action:
    split = _splitter(tokenizer)

    def run(operands: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        pieces, counts = split(operands[0])
        return [_padded(pieces, np.array(counts, INT64).reshape(operands[0].shape), tokenizer.pad)]

    return run


def _count_ngrams(
    node: Node, counts: tuple[int, ...], skips: int, width: int, tokenizer: Tokenizer | None
) -> Action:
    pool, columns = (table.weight.array() for table in node.inputs[1:] if table.weight)
    # A token's number is the position of its last mention in the pool.
    vocabulary = Positions(pool)
    count = NGrams(ngram_tables(vocabulary.of(pool), columns, counts, width), len(pool), width, skips).count
    if tokenizer is None:
        return lambda x, sizes, seed: [count(vocabulary.of(x[0].ravel()), [x[0].shape[1]] * len(x[0]), -1)]
    split, (pad,) = _splitter(tokenizer), vocabulary.of_strings([tokenizer.pad]).tolist()

    def run(operands: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        pieces, lengths = split(operands[0])
        return [count(vocabulary.of_strings(pieces), lengths, pad)]

    return run


MAKERS: dict[str, Callable[..., Action]] = {
    "string_concat": _concat,
    "string_case": _case,
    "string_match": _match,
    "string_split": _split,
    "tokenize": _tokenize,
    "count_ngrams": _count_ngrams,
}
