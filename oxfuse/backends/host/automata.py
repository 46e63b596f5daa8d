"""Turns the usual RE2 patterns into deterministic automata, for _kernels/patterns.pyx.

Only a pattern's structure is read here. RE2 has checked its syntax, and says which characters each class
holds. Whatever is not understood, or grows too large, is left to RE2.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oxfuse._kernels.patterns import Pattern
from oxfuse.graph.dtypes import INT32, Data
from oxfuse.graph.primitives.strings import compiled

_MAX_PARTS = 200
_MAX_NODES = 1000
_MAX_STATES = 256

# The symbols are the bytes, and the edge of the text. A character beyond ASCII is one symbol among the leads,
# and its other bytes change no state. The bits of that symbol say which tests it passes, of those that vary.
_CONTINUATIONS, _LEADS, _EDGE, _SYMBOLS = 0x80, 0xC0, 256, 257
_MAX_VARYING = 6
_UNDECIDED = -1
# Unless a test names such characters, it treats them all as the first here. The others fold to `k` and `s`.
_PROBES = "é\N{KELVIN SIGN}\N{LATIN SMALL LETTER LONG S}"
_NAMES_UNICODE = re.compile(r"[^\0-\x7f]|\\[pPx0-7]")

_FLAGS = re.compile(r"\(\?([imsU]*)-?([imsU]*)([:)])")
_REPEAT = re.compile(r"(?:([*+?])|\{(0|[1-9]\d{0,3})(,(0|[1-9]\d{0,3})?)?\})\??", re.ASCII)
_PART = re.compile(
    r"\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*\]|\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\[0-7]{1,3}|\\."
    rf"|{_FLAGS.pattern}|\(\?P?<\w+>|\(\?|{_REPEAT.pattern}|.",
    re.ASCII | re.DOTALL,
)
_UNSUPPORTED = {"(?", "[", "{", r"\C", r"\Q", r"\E"}

# What lies on one side of a position.
_NOTHING, _NEWLINE, _WORD, _OTHER = _KINDS = range(4)
_SIDES = [_WORD if re.fullmatch(rb"\w", bytes([byte])) else _OTHER for byte in range(_EDGE)] + [_NOTHING]
_SIDES[ord("\n")] = _NEWLINE
_ASSERTIONS: dict[str, Callable[[int, int], bool]] = {
    r"\A": lambda before, after: before == _NOTHING,
    r"\z": lambda before, after: after == _NOTHING,
    "^": lambda before, after: before <= _NEWLINE,
    "$": lambda before, after: after <= _NEWLINE,
    r"\b": lambda before, after: (before == _WORD) != (after == _WORD),
    r"\B": lambda before, after: (before == _WORD) == (after == _WORD),
}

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
        self.start = self._choice(frozenset())(0)

    def _add(self, test: str | None, *following: int) -> int:
        if len(self.nodes) == _MAX_NODES:
            raise _LeftToRe2
        self.nodes.append(_Node(test, list(following)))
        return len(self.nodes) - 1

    def _choice(self, flags: frozenset[str]) -> _Piece:
        """Reads up to the end of a group."""
        sequences: list[list[_Piece]] = [[]]
        while self._parts and (part := self._parts.pop()) != ")":
            if part == "|":
                sequences.append([])
            elif repeat := _REPEAT.fullmatch(part):
                sequences[-1].append(self._repeated(sequences[-1].pop(), repeat))
            elif change := _FLAGS.fullmatch(part):
                changed = flags.union(change[1]).difference(change[2])
                if change[3] == ":":
                    sequences[-1].append(self._choice(changed))
                else:
                    flags = changed
            elif part[0] == "(":
                sequences[-1].append(self._choice(flags))
            else:
                test = part if "m" in flags else {"^": r"\A", "$": r"\z"}.get(part, part)
                test = test if test in _ASSERTIONS else f"(?{''.join(sorted(flags))}:{test})"
                sequences[-1].append(partial(self._add, test))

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


def _automaton(text: str) -> tuple[Data, Data, Callable[[str], int] | None]:
    """The subset construction. A state is some nodes, and the side of the symbol that led to them."""
    parser = _Parser(text)
    nodes = parser.nodes
    tests = sorted({node.test for node in nodes if node.test} - _ASSERTIONS.keys())
    varying = [x for x in tests if _NAMES_UNICODE.search(x) or len({_passes(x, c) for c in _PROBES}) > 1]
    # RE2 finds `\B` inside a character too.
    decides = len(varying) <= _MAX_VARYING and not any(node.test == r"\B" for node in nodes)
    alike = _alike(tests, varying if decides else [])

    states = [(frozenset([parser.start]), side) for side in _KINDS]
    numbers = {state: number for number, state in enumerate(states, 1)}
    moves = np.zeros((_MAX_STATES, _SYMBOLS), INT32)
    for number, (current, before) in enumerate(states, 1):
        if number == _MAX_STATES:
            raise _LeftToRe2
        reached = [_closure(nodes, current, before, after) for after in _KINDS]
        for (after, passed), symbols in alike.items():
            following = frozenset(nodes[at].following[0] for at in reached[after] if nodes[at].test in passed)
            if following and (following, after) not in numbers:
                states.append((following, after))
                numbers[following, after] = len(states)
            moves[number, symbols] = 2 * _SYMBOLS * numbers.get((following, after), 0) + (0 in reached[after])
        moves[number, _CONTINUATIONS:_LEADS] = 2 * _SYMBOLS * number
    if not decides:
        moves[:, _LEADS:_EDGE] = _UNDECIDED
    classify = partial(_symbol, [*map(compiled, varying)]) if decides and varying else None
    return (np.array(_SIDES, INT32) + 1) * _SYMBOLS, moves[: len(states) + 1].flatten(), classify


def _alike(tests: list[str], varying: list[str]) -> dict[tuple[int, frozenset[str]], list[int]]:
    """The symbols, by their side and the tests that they pass."""
    passed = {byte: [test for test in tests if byte in _ascii_of(test)] for byte in range(_CONTINUATIONS)}
    always = [test for test in tests if test not in varying and _passes(test, _PROBES[0])]
    for bits in range(_EDGE - _LEADS):
        passed[_LEADS + bits] = always + [test for i, test in enumerate(varying) if bits >> i & 1]
    alike: dict[tuple[int, frozenset[str]], list[int]] = {(_NOTHING, frozenset()): [_EDGE]}
    for symbol, its_tests in passed.items():
        alike.setdefault((_SIDES[symbol], frozenset(its_tests)), []).append(symbol)
    return alike


def _symbol(varying: list[Any], character: str) -> int:
    encoded = character.encode(errors="surrogatepass")
    return _LEADS + sum(1 << i for i, test in enumerate(varying) if test.fullmatch(encoded))


def _passes(test: str, character: str) -> bool:
    return compiled(test).fullmatch(character.encode()) is not None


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
def _ascii_of(test: str) -> frozenset[int]:
    return frozenset(match.start() for match in compiled(test).finditer(bytes(range(_CONTINUATIONS))))
