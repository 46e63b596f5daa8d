"""Turns the usual RE2 patterns into deterministic automata, for _kernels/patterns.pyx.

Only a pattern's structure is read here. RE2 has checked its syntax, and says which characters each class
holds. Whatever is not understood, or grows too large, is left to RE2.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from oxfuse._kernels.patterns import Pattern
from oxfuse.graph.dtypes import INT32, Data
from oxfuse.graph.primitives.strings import compiled

_MAX_PARTS = 200
_MAX_NODES = 1000
_MAX_STATES = 256

# The symbols are the bytes, and the edge of the text. One letter stands for all that are not ASCII.
_EDGE, _SYMBOLS = 256, 257
_CONTINUATIONS, _LEADS = slice(0x80, 0xC0), slice(0xC0, 0x100)
_LETTERS = [*map(chr, range(0x80)), "é"]
_UNDECIDED = -1

_FLAGS = re.compile(r"(\(\?[isU]+\))?")
_REPEAT = re.compile(r"(?:([*+?])|\{(0|[1-9]\d{0,3})(,(0|[1-9]\d{0,3})?)?\})\??", re.ASCII)
_PART = re.compile(
    r"\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*\]|\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\[0-7]{1,3}|\\."
    rf"|\(\?:|\(\?P?<\w+>|\(\?|{_REPEAT.pattern}|.",
    re.ASCII | re.DOTALL,
)
_UNSUPPORTED = {"(?", "[", "{", r"\C", r"\Q", r"\E"}
# With any of these, two letters beyond ASCII may fare differently.
_KNOWS_UNICODE = re.compile(r"[^\0-\x7f]|\\[pPxB0-7]|^\(\?[sU]*i")

# What lies on one side of a position.
_NOTHING, _WORD, _OTHER = range(3)
_ASSERTIONS: dict[str, Callable[[int, int], bool]] = {
    **dict.fromkeys(["^", r"\A"], lambda before, after: before == _NOTHING),
    **dict.fromkeys(["$", r"\z"], lambda before, after: after == _NOTHING),
    r"\b": lambda before, after: (before == _WORD) != (after == _WORD),
    r"\B": lambda before, after: (before == _WORD) == (after == _WORD),
}
_SIDES = [_WORD if re.fullmatch(r"\w", letter, re.ASCII) else _OTHER for letter in _LETTERS]

# Given the node that follows some part of a pattern, adds the part's nodes and returns the first.
_Piece: TypeAlias = Callable[[int], int]


class _LeftToRe2(Exception):
    pass


class _Node(NamedTuple):
    """It consumes a letter of a class, or checks an assertion, or else only forks. Node 0 is the match."""

    test: str | None
    following: list[int]


def pattern_of(text: str) -> Pattern:
    expression = compiled(text, longest=True)
    try:
        return Pattern(expression, *_automaton(text))
    except _LeftToRe2:
        return Pattern(
            expression, np.full(_SYMBOLS, _SYMBOLS, INT32), np.full(2 * _SYMBOLS, _UNDECIDED, INT32)
        )


class _Parser:
    """Thompson's construction."""

    def __init__(self, text: str) -> None:
        self._parts = [part[0] for part in _PART.finditer(text)][::-1]
        # In `[+-[:alpha:]]`, the inner bracket ends a range.
        if len(self._parts) > _MAX_PARTS or _UNSUPPORTED.intersection(self._parts) or "-[:" in text:
            raise _LeftToRe2
        self.nodes = [_Node(None, [])]
        self.start = self._choice()(0)

    def _add(self, test: str | None, *following: int) -> int:
        if len(self.nodes) == _MAX_NODES:
            raise _LeftToRe2
        self.nodes.append(_Node(test, list(following)))
        return len(self.nodes) - 1

    def _choice(self) -> _Piece:
        """Reads up to the end of a group."""
        sequences: list[list[_Piece]] = [[]]
        while self._parts and (part := self._parts.pop()) != ")":
            if part == "|":
                sequences.append([])
            elif repeat := _REPEAT.fullmatch(part):
                sequences[-1].append(self._repeated(sequences[-1].pop(), repeat))
            else:
                sequences[-1].append(self._choice() if part[0] == "(" else partial(self._add, part))

        def build(end: int) -> int:
            firsts = (reduce(lambda at, piece: piece(at), reversed(each), end) for each in sequences)
            return self._add(None, *firsts)

        return build

    def _repeated(self, piece: _Piece, repeat: re.Match[str]) -> _Piece:
        sign, low, comma, high = repeat.groups()
        least = int(sign == "+" if sign else low)
        most = 1 if sign == "?" else int(high) if high else None if sign or comma else least

        def build(end: int) -> int:
            if most is None:
                at = self._add(None, end)
                self.nodes[at].following.append(piece(at))
            else:
                at = reduce(lambda at, _: self._add(None, end, piece(at)), range(most - least), end)
            return reduce(lambda at, _: piece(at), range(least), at)

        return build


def _automaton(text: str) -> tuple[Data, Data]:
    """The subset construction. A state is some nodes, and the side of the letter that led to them."""
    flags = _FLAGS.findall(text)[0]
    parser = _Parser(text[len(flags) :])
    nodes = parser.nodes
    tests = sorted({node.test for node in nodes if node.test} - _ASSERTIONS.keys())
    classes = [_letters(flags + test) for test in tests]
    # Letters that no test tells apart share their moves.
    alike: dict[tuple[int, frozenset[str]], list[int]] = {}
    for letter, side in enumerate(_SIDES):
        passed = frozenset(test for test, letters in zip(tests, classes) if letter in letters)
        alike.setdefault((side, passed), []).append(letter)
    alike[_NOTHING, frozenset()] = [_EDGE]

    states = [(frozenset([parser.start]), side) for side in (_NOTHING, _WORD, _OTHER)]
    numbers = {state: number for number, state in enumerate(states, 1)}
    moves = np.zeros((_MAX_STATES, _SYMBOLS), INT32)
    for number, (current, before) in enumerate(states, 1):
        if number == _MAX_STATES:
            raise _LeftToRe2
        reached = [_closure(nodes, current, before, after) for after in range(3)]
        for (after, passed), letters in alike.items():
            following = frozenset(nodes[at].following[0] for at in reached[after] if nodes[at].test in passed)
            if following and (following, after) not in numbers:
                states.append((following, after))
                numbers[following, after] = len(states)
            moves[number, letters] = 2 * _SYMBOLS * numbers.get((following, after), 0) + (0 in reached[after])
        moves[number, _LEADS] = _UNDECIDED if _KNOWS_UNICODE.search(text) else moves[number, 0x80]
        moves[number, _CONTINUATIONS] = 2 * _SYMBOLS * number
    sides = np.array([*_SIDES[:0x80], *[_OTHER] * 0x80, _NOTHING], INT32)
    return (sides + 1) * _SYMBOLS, moves[: len(states) + 1].flatten()


def _closure(nodes: list[_Node], current: frozenset[int], before: int, after: int) -> set[int]:
    """The nodes that are reached without consuming a letter."""
    reached, waiting = set(current), list(current)
    while waiting:
        test, following = nodes[waiting.pop()]
        if test is None or (test in _ASSERTIONS and _ASSERTIONS[test](before, after)):
            waiting += [at for at in following if at not in reached]
            reached.update(following)
    return reached


@lru_cache(maxsize=256)
def _letters(test: str) -> frozenset[int]:
    expression = compiled(test)
    return frozenset(i for i, letter in enumerate(_LETTERS) if expression.fullmatch(letter.encode()))
