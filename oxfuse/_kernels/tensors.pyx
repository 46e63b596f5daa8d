"""The values that pass between the segments of a program. Most are made and freed without the GIL."""

cimport cython
from cpython.object cimport PyObject

from .executor cimport STAGED_BYTES, transfer
from .memory cimport CHECKED, Memory, Type, allocate, memory_of, type_of

import numpy as np

from oxfuse._kernels.memory import aligned_bytes

cdef enum:
    OBJECTS = -1  # The type code of what no kernel reads.
    MIN_SIZE_CLASS = 6
    MAX_KEPT_SIZE_CLASS = 16  # Between runs.

cdef object empty = np.empty


cdef int type_code(object dtype) except -2:
    return OBJECTS if dtype.hasobject else <int>type_of(dtype)


@cython.final
cdef class Owner:
    """Keeps a tensor's Python objects alive."""

    cdef Tensor tensor
    cdef Memory memory
    cdef object array


cdef void forget_array(Tensor* tensor) noexcept with gil:
    (<Owner>tensor.owner).array = (<Owner>tensor.owner).memory = None


@cython.final
cdef class Heap:
    """Serves one run at a time. A new tensor has one reference."""

    def __cinit__(self):
        self.owners = []

    cdef Tensor* take(self, int size_class) except NULL nogil:
        if self.free_lists[size_class] == NULL:
            self.grow(size_class)
        cdef Tensor* tensor = self.free_lists[size_class]
        self.free_lists[size_class] = tensor.next
        tensor.references, tensor.writable, tensor.has_array = 1, True, False
        return tensor

    cdef int grow(self, int size_class) except -1 with gil:
        cdef Owner owner = Owner()
        if size_class:
            owner.memory = allocate(<Py_ssize_t>1 << size_class)
        owner.tensor.memory, owner.tensor.owner = <PyObject*>owner.memory, <PyObject*>owner
        owner.tensor.size_class = size_class
        self.owners.append(owner)
        self.free_lists[size_class] = &owner.tensor
        return 0

    cdef Tensor* new_tensor(self, Py_ssize_t size) except NULL nogil:
        """A tensor of at most 2 ** 62 bytes, whose shape the caller sets."""
        cdef int size_class = MIN_SIZE_CLASS
        while <Py_ssize_t>1 << size_class < size:
            size_class += 1
        cdef Tensor* tensor = self.take(size_class)
        tensor.bytes = size
        return tensor

    cdef Tensor* new_array(self, Tensor* like, object dtype, int type, bint leaves) except NULL:
        """One that `leaves` owns its memory, as a caller's must. Any other starts a cache line."""
        if leaves:
            return self.wrap(empty(shape_of(like), dtype), type, True)
        return self.wrap(np.ndarray(shape_of(like), dtype, aligned_bytes(like.bytes)), type, True)

    cdef Tensor* wrap(self, object array, int type, bint writable) except NULL:
        """A tensor in the array's own memory."""
        cdef Tensor* tensor = self.take(0)
        cdef Owner owner = <Owner>tensor.owner
        owner.memory = None if type == OBJECTS else memory_of(array, <Type>type)
        tensor.memory, tensor.writable = <PyObject*>owner.memory, writable
        tensor.bytes = 0 if type == OBJECTS else owner.memory.size
        show(tensor, array)
        return tensor

    cdef Tensor* receive(self, object array, int type) except NULL:
        """A tensor with the elements of an array that must not change."""
        cdef Py_ssize_t size = 0 if type == OBJECTS else array.nbytes
        cdef Tensor* tensor
        if type != OBJECTS and size <= STAGED_BYTES and not CHECKED:
            tensor = self.new_tensor(size)
            if transfer(array, (<Memory>tensor.memory).start, size, True):
                show(tensor, array)
                return tensor
            self.release(tensor)
        return self.wrap(array, type, False)

    cdef object hand_over(self, Tensor* tensor, object dtype):
        """An array with the tensor's elements, which the heap never changes."""
        cdef Owner owner = <Owner>tensor.owner
        if tensor.size_class == 0:
            tensor.writable = False
        elif not tensor.has_array:
            owner.array = empty(shape_of(tensor), dtype)
            tensor.has_array = transfer(owner.array, owner.memory.start, tensor.bytes, False)
        return owner.array

    cdef void release(self, Tensor* tensor) noexcept nogil:
        tensor.references -= 1
        if tensor.references == 0:
            if tensor.size_class == 0 and tensor.bytes > STAGED_BYTES:
                forget_array(tensor)  # A smaller one can wait until its owner is used again.
            tensor.next, self.free_lists[tensor.size_class] = self.free_lists[tensor.size_class], tensor

    cdef void tidy(self):
        """After a run: let go of the arrays that nothing refers to, and of all large memory."""
        cdef Owner owner
        cdef int size_class
        cdef bint has_large = False
        for owner in self.owners:
            has_large |= owner.tensor.size_class > MAX_KEPT_SIZE_CLASS
            if owner.tensor.references == 0:
                owner.array = None
                if owner.tensor.size_class == 0:
                    owner.memory = None
        if has_large:
            self.owners = [owner for owner in self.owners if owner.tensor.size_class <= MAX_KEPT_SIZE_CLASS]
            for size_class in range(MAX_KEPT_SIZE_CLASS + 1, SIZE_CLASSES):
                self.free_lists[size_class] = NULL


cdef int show(Tensor* tensor, object array) except -1:
    """Note that the tensor has this array's shape and elements."""
    cdef tuple shape = array.shape
    cdef Py_ssize_t axis
    (<Owner>tensor.owner).array, tensor.has_array, tensor.rank = array, True, len(shape)
    for axis in range(tensor.rank):
        tensor.shape[axis] = shape[axis]
    return 0
