"""Matches patterns in UTF-8, with the automata of backends.host.automata.py.

A call of RE2 from Python costs as much as ten short matches, so it gets only what an automaton cannot decide.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, uint8_t

import sys

import numpy as np


cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)

cdef enum:
    EDGE = 256  # The symbol before the first byte and after the last.
    LEADS = 0xC0  # The bytes that start a longer character are from here on.
    LONG_SEARCH = 256  # Steps.
    NO_MATCH = -1
    UNDECIDED = -2
    FAILED = -3

cdef struct Span:
    Py_ssize_t start
    Py_ssize_t end


@cython.final
cdef class Subject:
    """The bytes of one string after another."""

    cdef object text
    cdef bytes encoded  # Made only if needed: an ASCII string is its own encoding.
    cdef const uint8_t* data
    cdef Py_ssize_t size

    cdef int read(self, text) except -1:
        if not isinstance(text, str):
            raise TypeError(f"expected a string, not {type(text).__name__}")
        self.text, self.encoded = text, None
        if PyUnicode_IS_ASCII(text):
            self.data = <const uint8_t*>PyUnicode_AsUTF8AndSize(text, &self.size)
        else:
            self.size = len(self.as_bytes())
            self.data = self.encoded
        return 0

    cdef bytes as_bytes(self):
        if self.encoded is None:
            self.encoded = str.encode(self.text, "utf-8", "surrogatepass")
        return self.encoded

    cdef inline Py_ssize_t symbol(self, Py_ssize_t at) noexcept:
        return <Py_ssize_t>self.data[at] if <size_t>at < <size_t>self.size else <Py_ssize_t>EDGE

    cdef inline Py_ssize_t code_point(self, Py_ssize_t at) noexcept:
        """Of a character of several bytes."""
        cdef Py_ssize_t length = self.next_character(at) - at, code = self.data[at] & 0x7F >> length, i
        for i in range(1, length):
            code = code << 6 | self.data[at + i] & 0x3F
        return code

    cdef inline Py_ssize_t next_character(self, Py_ssize_t at) noexcept:
        at += 1
        while at < self.size and self.data[at] & 0xC0 == 0x80:
            at += 1
        return at

    cdef inline bint keep(self, list pieces, Py_ssize_t start, Py_ssize_t end, Py_ssize_t shortest) except -1:
        """Adds a piece, if it has enough characters."""
        if end <= start:
            return False
        piece = self.text
        if end - start < self.size:
            piece = PyUnicode_DecodeUTF8(<const char*>self.data + start, end - start, "surrogatepass")
        if len(piece) < shortest:
            return False
        pieces.append(piece)
        return True


@cython.final
cdef class Pattern:
    """An RE2 expression that takes the longest of the leftmost matches, and its automaton.

    `starts` has the first state, by the symbol before a match. A state is where its row of `moves` starts,
    and 0 matches nothing. A move is twice the next state, plus 1 if a match ends before the symbol. It is
    negative where RE2 must decide. If the pattern tells characters beyond ASCII apart, `classify` gives
    the symbol that takes the place of such a character's first byte.
    """

    cdef object expression, classify
    cdef const int32_t[::1] starts, moves
    cdef uint8_t[::1] symbols  # By code point, or 0 until that has been met.

    def __init__(self, expression, starts, moves, classify=None):
        self.expression, self.starts, self.moves, self.classify = expression, starts, moves, classify
        self.symbols = np.zeros(0 if classify is None else sys.maxunicode + 1, np.uint8)

    cdef inline Py_ssize_t longest(self, Subject subject, Py_ssize_t start, Py_ssize_t* steps) except FAILED:
        """Where the longest match from `start` ends."""
        cdef Py_ssize_t state = self.starts[subject.symbol(start - 1)], end = NO_MATCH, i = start, symbol
        cdef int32_t move
        while state:
            symbol = subject.symbol(i)
            if LEADS <= symbol < EDGE and self.classify is not None:
                symbol = self.symbol_of(subject.code_point(i))
            move = self.moves[state + symbol]
            if move < 0:
                return UNDECIDED
            state, end, i = move >> 1, i if move & 1 else end, i + 1
        steps[0] += i - start
        return end

    cdef Py_ssize_t symbol_of(self, Py_ssize_t code) except FAILED:
        if not self.symbols[code]:
            self.symbols[code] = self.classify(chr(code))
        return self.symbols[code]

    cdef inline bint search(self, Subject subject, Py_ssize_t at, Span* found) except -1:
        cdef Py_ssize_t start = at, end = NO_MATCH, steps = 0
        # Trying every start can take quadratic time, which RE2 does not.
        while start <= subject.size and steps <= 8 * (start - at) + LONG_SEARCH:
            if (end := self.longest(subject, start, &steps)) != NO_MATCH:
                break
            start = subject.next_character(start)
        if steps > LONG_SEARCH:
            PyErr_CheckSignals()
        if start > subject.size:
            return False
        if end < 0:
            match = self.expression.search(subject.as_bytes(), at)
            if match is None:
                return False
            start, end = match.span()
        found[0] = Span(start, end)
        return True

    def matches(self, list texts):
        """Whether each string matches as a whole."""
        result = np.empty(len(texts), np.bool_)
        cdef uint8_t[::1] out = result.view(np.uint8)
        cdef Subject subject = Subject()
        cdef Py_ssize_t i, end, steps = 0
        for i in range(out.shape[0]):
            subject.read(texts[i])
            if (end := self.longest(subject, 0, &steps)) == UNDECIDED:
                out[i] = self.expression.fullmatch(subject.as_bytes()) is not None
            else:
                out[i] = end == subject.size
        return result


def tokens(Pattern pattern not None, Py_ssize_t shortest, list texts):
    """The matches of at least `shortest` characters in all texts, and how many each has."""
    cdef Subject subject = Subject()
    cdef list found = [], counts = []
    cdef Py_ssize_t at, before
    cdef Span match
    for text in texts:
        subject.read(text)
        at, before = 0, len(found)
        while at < subject.size and pattern.search(subject, at, &match):
            # A match that is too short may hide the start of a longer one.
            kept = subject.keep(found, match.start, match.end, shortest)
            at = match.end if kept else subject.next_character(match.start)
        counts.append(len(found) - before)
    return found, counts


def separated(list separators, Py_ssize_t shortest, list texts):
    """As `tokens`, but what is left when each separator in turn has split the pieces so far."""
    cdef Subject subject = Subject()
    cdef list found = [], counts = [], pieces, parts
    cdef Pattern separator
    cdef Py_ssize_t at
    cdef Span match
    for text in texts:
        pieces = [text]
        for separator in separators:
            parts = []
            for piece in pieces:
                subject.read(piece)
                at = 0
                while at < subject.size and separator.search(subject, at, &match):
                    subject.keep(parts, at, match.start, shortest)
                    at = match.end if match.end > match.start else subject.next_character(match.start)
                subject.keep(parts, at, subject.size, shortest)
            pieces = parts
        found += pieces
        counts.append(len(pieces))
    return found, counts
