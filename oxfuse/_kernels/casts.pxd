from .spans cimport Span


cdef Span* find_cast(object source, object target) except NULL
# NULL where the two types do not have the same number of bits.
cdef Span* find_bitcast(object source, object target) except? NULL
