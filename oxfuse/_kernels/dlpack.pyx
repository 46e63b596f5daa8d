"""DLPack's capsules, in both of their forms. The deleter may run on any thread, so it cannot be Python's."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from collections import namedtuple

import numpy as np


cdef extern from "Python.h":
    bint Py_IsInitialized() nogil


# Strides count elements, and are None for row-major order. The flags exist only in a versioned capsule.
Tensor = namedtuple(
    "Tensor", "address device shape strides code bits lanes read_only copied", defaults=(1, False, False)
)

# 1.1 is 1.0 with codes for float8.
VERSION = (1, 1)

cdef enum:
    READ_ONLY = 1
    IS_COPIED = 2

cdef const char* PLAIN = "dltensor"
cdef const char* VERSIONED = "dltensor_versioned"

cdef struct DLTensor:
    void* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

cdef struct DLManagedTensor:
    DLTensor tensor
    void* context
    void (*deleter)(DLManagedTensor*) noexcept nogil

cdef struct DLManagedTensorVersioned:
    uint32_t major
    uint32_t minor
    void* context
    void (*deleter)(DLManagedTensorVersioned*) noexcept nogil
    uint64_t flags
    DLTensor tensor


cdef class Export:
    """What a capsule points into. The consumer holds one reference to it, which the deleter drops."""

    cdef DLManagedTensor plain
    cdef DLManagedTensorVersioned versioned
    cdef int64_t[::1] axes
    cdef object owner


cdef void release(void* context) noexcept nogil:
    if Py_IsInitialized():
        with gil:
            Py_DECREF(<object>context)


cdef void delete_plain(DLManagedTensor* managed) noexcept nogil:
    release(managed.context)


cdef void delete_versioned(DLManagedTensorVersioned* managed) noexcept nogil:
    release(managed.context)


cdef void delete_unconsumed(object capsule) noexcept:
    """A consumer renames the capsule when it takes over."""
    if PyCapsule_IsValid(capsule, PLAIN):
        delete_plain(<DLManagedTensor*>PyCapsule_GetPointer(capsule, PLAIN))
    elif PyCapsule_IsValid(capsule, VERSIONED):
        delete_versioned(<DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, VERSIONED))


def make_capsule(tensor, owner, bint versioned):
    """A capsule that keeps `owner` alive. The tensor must have strides."""
    cdef Export export = Export()
    cdef int32_t ndim = len(tensor.shape)
    export.owner, export.axes = owner, np.array([*tensor.shape, *tensor.strides, 0], np.int64)
    cdef DLTensor described = DLTensor(
        <void*><size_t>tensor.address, tensor.device[0], tensor.device[1], ndim,
        tensor.code, tensor.bits, tensor.lanes, &export.axes[0], &export.axes[ndim], 0,
    )
    cdef uint64_t flags = (READ_ONLY if tensor.read_only else 0) | (IS_COPIED if tensor.copied else 0)
    if versioned:
        export.versioned = DLManagedTensorVersioned(
            VERSION[0], VERSION[1], <void*>export, delete_versioned, flags, described
        )
        capsule = PyCapsule_New(&export.versioned, VERSIONED, delete_unconsumed)
    else:
        export.plain = DLManagedTensor(described, <void*>export, delete_plain)
        capsule = PyCapsule_New(&export.plain, PLAIN, delete_unconsumed)
    Py_INCREF(export)
    return capsule


def read_capsule(capsule):
    """The capsule is not consumed, so the memory stays valid for as long as it lives."""
    cdef DLManagedTensorVersioned* managed
    cdef DLTensor* tensor
    cdef uint64_t flags = 0
    if PyCapsule_IsValid(capsule, VERSIONED):
        managed = <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, VERSIONED)
        if managed.major != VERSION[0]:
            raise BufferError(f"DLPack {managed.major}.{managed.minor} is not supported")
        tensor, flags = &managed.tensor, managed.flags
    elif PyCapsule_IsValid(capsule, PLAIN):
        tensor = &(<DLManagedTensor*>PyCapsule_GetPointer(capsule, PLAIN)).tensor
    else:
        raise BufferError("`__dlpack__` did not return an unused DLPack capsule")
    shape = tuple([tensor.shape[i] for i in range(tensor.ndim)])
    strides = tuple([tensor.strides[i] for i in range(tensor.ndim)]) if tensor.strides else None
    return Tensor(
        <size_t>tensor.data + tensor.byte_offset, (tensor.device_type, tensor.device_id), shape, strides,
        tensor.code, tensor.bits, tensor.lanes, flags & READ_ONLY != 0, flags & IS_COPIED != 0,
    )
