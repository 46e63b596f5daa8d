from libc.stdint cimport uint64_t


cdef extern from "platform.h" nogil:
    const uint64_t IEEE_MODE
    bint cpu_has_avx2()
    bint cpu_has_avx512()
    bint cpu_has_vnni()
    bint cpu_has_amx()
    bint request_amx()
    bint cpu_has_neon()
    bint cpu_has_i8mm()
    uint64_t get_float_mode()
    void set_float_mode(uint64_t mode)
    bint take_subnormal_flag()
    void spin_pause()
    void prefetch(const void* address)


cdef extern from "atomics.h" nogil:
    Py_ssize_t atomic_read(const Py_ssize_t* word)
    void atomic_write(Py_ssize_t* word, Py_ssize_t value)
    void atomic_publish(Py_ssize_t* word, Py_ssize_t value)
    Py_ssize_t atomic_next(Py_ssize_t* word)
    bint atomic_change(Py_ssize_t* word, Py_ssize_t old, Py_ssize_t new)
    void atomic_fence()
