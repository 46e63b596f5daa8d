cimport cython
from cpython.object cimport PyObject

cdef enum:
    MAX_RANK = 64  # NumPy's.
    SIZE_CLASSES = 64


# A value in row-major order at the start of its memory, shared by counting references.
cdef struct Tensor:
    PyObject* memory  # None if the value is boxed or holds strings.
    PyObject* owner
    Tensor* next  # On a free list.
    Py_ssize_t references
    Py_ssize_t bytes
    int size_class  # Its memory has 2 ** size_class bytes. With 0, it is a NumPy array's.
    bint writable  # Whether the holder of the only reference may overwrite it.
    bint has_array  # Whether the owner's array has its elements.
    Py_ssize_t rank
    Py_ssize_t shape[MAX_RANK]


@cython.final
cdef class Heap:
    cdef list owners
    cdef Tensor* free_lists[SIZE_CLASSES]

    cdef Tensor* take(self, int size_class) except NULL nogil
    cdef int grow(self, int size_class) except -1 with gil
    cdef Tensor* new_tensor(self, Py_ssize_t size) except NULL nogil
    cdef Tensor* new_array(self, Tensor* like, object dtype, int type, bint leaves) except NULL
    cdef Tensor* wrap(self, object array, int type, bint writable) except NULL
    cdef Tensor* receive(self, object array, int type) except NULL
    cdef object hand_over(self, Tensor* tensor, object dtype)
    cdef void release(self, Tensor* tensor) noexcept nogil
    cdef void tidy(self)


cdef int type_code(object dtype) except -2


cdef inline void set_shape(Tensor* tensor, const Py_ssize_t* shape, Py_ssize_t rank) noexcept nogil:
    cdef Py_ssize_t axis
    tensor.rank = rank
    for axis in range(rank):
        tensor.shape[axis] = shape[axis]


cdef inline tuple shape_of(const Tensor* tensor):
    return tuple([tensor.shape[axis] for axis in range(tensor.rank)])
