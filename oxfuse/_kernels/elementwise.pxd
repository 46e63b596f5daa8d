from .spans cimport Span


# The span of an elementwise primitive that has no vector loop, or NULL.
cdef Span* find_elementwise(str isa, str op, object dtype) except? NULL
