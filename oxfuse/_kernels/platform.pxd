from libc.stdint cimport uint64_t


cdef extern from "platform.h" nogil:
    const uint64_t IEEE_MODE
    bint cpu_has_avx2()
    bint cpu_has_avx512()
    bint cpu_has_vnni()
    bint cpu_has_neon()
    bint cpu_has_i8mm()
    uint64_t get_float_mode()
    void set_float_mode(uint64_t mode)
    void spin_pause()
    void prefetch(const void* address)
