from .call cimport Call, Loop

ctypedef struct Copier:
    int size
    # Vector loops for this item size, or NULL: for rows with a step of the size or of 0, and for transposing.
    Loop move
    Loop transpose


# Its detail is a Copier.
cdef void copy(const Call* call) noexcept nogil
