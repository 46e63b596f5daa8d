"""MurmurHash3, in the variant x86_32."""

from cpython.unicode cimport PyUnicode_AsEncodedString
from libc.stdint cimport uint8_t, uint32_t


cdef inline uint32_t rotated(uint32_t word, int by) noexcept nogil:
    return word << by | word >> 32 - by


cdef inline uint32_t scrambled(const uint8_t* block, Py_ssize_t count) noexcept nogil:
    cdef uint32_t word = 0
    cdef int i
    for i in range(count):
        word |= <uint32_t>block[i] << 8 * i
    return rotated(word * 0xCC9E2D51U, 15) * 0x1B873593U


cdef inline uint32_t murmur3(const uint8_t* key, Py_ssize_t length, uint32_t state) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length // 4):
        state = rotated(state ^ scrambled(key + 4 * i, 4), 13) * 5 + 0xE6546B64U
    state ^= scrambled(key + length - length % 4, length % 4) ^ <uint32_t>length
    state = (state ^ state >> 16) * 0x85EBCA6BU
    state = (state ^ state >> 13) * 0xC2B2AE35U
    return state ^ state >> 16


def hash_rows(const uint8_t[:, ::1] keys not None, uint32_t seed, uint32_t[::1] out not None):
    cdef Py_ssize_t i
    with nogil:
        for i in range(min(keys.shape[0], out.shape[0])):
            out[i] = murmur3(&keys[i, 0], keys.shape[1], seed)


def hash_texts(list texts not None, uint32_t seed, uint32_t[::1] out not None):
    """Of their UTF-8."""
    cdef Py_ssize_t i
    cdef bytes key
    for i in range(min(len(texts), out.shape[0])):
        key = PyUnicode_AsEncodedString(texts[i], b"utf-8", b"surrogateescape")
        out[i] = murmur3(key, len(key), seed)
