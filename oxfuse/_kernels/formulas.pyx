"""Computes and tests sizes from the values of their symbols, without Python."""

cimport cython

import numpy as np


cdef extern from * nogil:
    bint add_overflows "__builtin_add_overflow"(Py_ssize_t a, Py_ssize_t b, Py_ssize_t* result)
    bint multiply_overflows "__builtin_mul_overflow"(Py_ssize_t a, Py_ssize_t b, Py_ssize_t* result)


@cython.final
cdef class Formulas:
    """Straight-line code over a table of int64s. graph/formulas.py writes it."""

    def __init__(self, *, symbols, Py_ssize_t entries, blank, code, in_python):
        """A row of `code` is an operation, and the places of its result and of a, b and c.

        Where a test fails or a number overflows, `in_python` gets the symbols' values. It raises the error,
        or gives the entries.
        """
        self.symbols, self.first_symbol, self.in_python = tuple(symbols), entries, in_python
        self.blank, self.code = np.array(blank, np.intp), np.array(code, np.intc).reshape(len(code), 5)

    def entries(self, values):
        """The entries, given a mapping that has each symbol."""
        table = self.new_table()
        cdef Py_ssize_t[::1] numbers = table
        cdef Py_ssize_t k
        try:
            for k, name in enumerate(self.symbols, self.first_symbol):
                numbers[k] = values[name]
        except OverflowError:
            return self.in_python(values)
        self.evaluate(numbers)
        return table[:self.first_symbol]

    cdef object new_table(self):
        return self.blank.copy()

    cdef int evaluate(self, Py_ssize_t[::1] table) except -1 nogil:
        """Fill in a table that has its symbols."""
        return 0 if self.run_code(table) else self.ask_python(table)

    cdef bint run_code(self, Py_ssize_t[::1] table) noexcept nogil:
        cdef Py_ssize_t i, a, b, c, result
        cdef int operation
        for i in range(self.code.shape[0]):
            operation, a, b = self.code[i, 0], table[self.code[i, 2]], table[self.code[i, 3]]
            if operation == MULTIPLY_ADD:
                c = table[self.code[i, 4]]
                if multiply_overflows(a, b, &result) or add_overflows(result, c, &result):
                    return False
            elif operation == FLOOR_DIVIDE:
                if b < 0:
                    return False  # Too rare to deserve its own rounding and overflow.
                result = a // b - (a % b < 0) if b else 0
            elif operation == MINIMUM:
                result = min(a, b)
            elif operation == MAXIMUM:
                result = max(a, b)
            elif operation == BROADCAST:
                result = b if a == 1 else a
            elif a == b or (operation == AT_MOST and a < b) or (operation == STRETCHES_TO and a == 1):
                continue
            else:
                return False
            table[self.code[i, 1]] = result
        return True

    cdef int ask_python(self, Py_ssize_t[::1] table) except -1 with gil:
        cdef Py_ssize_t k
        values = {name: table[k] for k, name in enumerate(self.symbols, self.first_symbol)}
        for k, entry in enumerate(self.in_python(values)):
            table[k] = entry
        return 0
