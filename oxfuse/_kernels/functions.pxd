# y[i] = f(x[i]) for i below count. x may equal y. The thread must be in the IEEE mode.
ctypedef void (*Function)(const float* x, float* y, Py_ssize_t count) noexcept nogil

cdef Function find_function(str isa, str name) except NULL


cdef extern from "functions/functions.h" nogil:
    ctypedef struct Scalar:
        const char* name
        float (*of_float32)(float x) noexcept nogil
        double (*of_float64)(double x) noexcept nogil

cdef const Scalar* scalar_functions() noexcept
