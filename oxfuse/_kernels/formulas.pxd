cimport cython


# What an instruction does with its operands a, b and c. The last three only test.
cpdef enum Operation:
    MULTIPLY_ADD, FLOOR_DIVIDE, MINIMUM, MAXIMUM, BROADCAST, EQUALS, AT_MOST, STRETCHES_TO


@cython.final
cdef class Formulas:
    cdef readonly tuple symbols
    cdef Py_ssize_t first_symbol  # In a table, the entries come first, then the symbols, then the rest.
    cdef object blank
    cdef const int[:, ::1] code
    cdef object in_python

    cdef object new_table(self)
    cdef int evaluate(self, Py_ssize_t[::1] table) except -1 nogil
    cdef bint run_code(self, Py_ssize_t[::1] table) noexcept nogil
    cdef int ask_python(self, Py_ssize_t[::1] table) except -1 with gil
