"""The automata match what RE2 matches, which the reference backend asks."""

import random

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.backends.host import automata
from oxfuse.errors import InvalidAttribute, TypeRule
from oxfuse.graph.primitives.strings import Tokenizer, compiled
from oxfuse.testing.case import record

ATOMS = [
    *"abk .^$é]}-",
    r"\w",
    r"\W",
    r"\d",
    r"\s",
    r"\b",
    r"\B",
    r"\A",
    r"\z",
    r"\.",
    r"\n",
    r"\pL",
    r"\x61",
]
ATOMS += [
    "[ab]",
    "[^a]",
    "[]a]",
    "[^]a]",
    r"[\]b]",
    "[[:alpha:]]",
    "[a-]",
    r"\141",
    "{",
    "{,2}",
    r"\Qa.\E",
    "(?i)",
]
REPEATS = ["*", "+", "?", "*?", "+?", "{2}", "{0}", "{1,}", "{0,2}", "{1,2}?", "{01}"]
LETTERS = "aaabbkK1  .\n]éK😀\udc80"


def pattern(draw, depth=2):
    def piece():
        group = draw.choice(["(", "(?:", "(?i:", "(?s-i:"])
        atom = f"{group}{pattern(draw, depth - 1)})" if depth and draw.random() < 0.25 else draw.choice(ATOMS)
        return atom + (draw.choice(REPEATS) if draw.random() < 0.45 else "")

    return "|".join(
        "".join(piece() for _ in range(draw.randint(0, 3))) for _ in range(draw.choice([1, 1, 2]))
    )


def outcome(backend, function, texts):
    try:
        return [y.tolist() for y in ox.compile(record(function, [texts]), backend).run([texts])]
    except TypeRule as error:
        assert "cuts a character" in str(error)


def check(text, texts, shortest=1):
    def tokens(separates):
        how = Tokenizer((text,), separates, shortest, marks=False, pad="")
        return lambda x: ops.emit("tokenize", x, tokenizer=how, symbols=(ops.fresh_symbol(),))

    for function in (tokens(False), tokens(True), lambda x: ops.emit("string_match", x, pattern=text)):
        assert outcome("cpu", function, texts) == outcome("reference", function, texts), text


@pytest.mark.parametrize("seed", range(3))
def test_random_patterns(seed):
    draw = random.Random(seed)
    for _ in range(40):
        text = draw.choice(["", "", "", "(?i)", "(?s)", "(?m)"]) + pattern(draw)
        texts = ["".join(draw.choices(LETTERS, k=draw.choice([0, 1, 2, 3, 9]))) for _ in range(30)]
        try:
            compiled(text)
        except InvalidAttribute:
            continue
        check(text, np.array(texts, object), draw.choice([1, 1, 2]))


@pytest.mark.parametrize("text", ["a*b", "[ab]*a[ab]{12}", "(a|b){999}", "(" * 300 + "a" + ")" * 300])
def test_what_would_take_too_long_is_left_to_re2(text):
    check(text, np.array(["a" * 3000 + " ab", "ab" * 20], object))


@pytest.mark.parametrize(
    "text", [r"[a-zA-Z0-9_]+", r"\b\w\w+\b", "(?s).", r"(?i)\p{L}+", r"\.", r"\S+@\w+\.(com|org)"]
)
def test_the_usual_patterns_never_need_re2(text):
    _, moves, _ = automata._automaton(text)
    assert moves.min() >= 0
