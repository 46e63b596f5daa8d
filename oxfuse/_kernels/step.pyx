"""The base of every step."""


cdef class Step:
    cdef Split split(self, const Py_ssize_t* words, Py_ssize_t threads) noexcept nogil:
        return Split(1, 1, 0, 0, 0)

    cdef bint refuses(self, const Frame* frame, BadIndex* bad) noexcept nogil:
        return False

    cdef void work(self, const Frame* frame, Py_ssize_t task, char* scratch) noexcept nogil:
        pass
