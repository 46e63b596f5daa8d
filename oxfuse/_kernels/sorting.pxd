from libc.stdint cimport uint64_t

# An entry is two words: a key, and the place that it came from.
cdef Py_ssize_t sorting_words(Py_ssize_t count) noexcept nogil
# Puts the `wanted` lowest of `count` entries in front, in stable order. They have `sorting_words` of room.
cdef void sort_entries(
    uint64_t[::1] words, Py_ssize_t first, Py_ssize_t count, Py_ssize_t wanted
) noexcept nogil
