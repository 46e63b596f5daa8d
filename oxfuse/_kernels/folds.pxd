from .spans cimport Span


# The span of a reduction or scan that has no vector loop, or NULL.
cdef Span* find_fold(str op, object dtype) except? NULL
