cdef enum:
    MAX_THREADS = 256

# `thread` is below the `threads` of the call, and no two tasks that run at once have the same.
ctypedef void (*Task)(void* job, Py_ssize_t task, Py_ssize_t thread) noexcept nogil

# Runs every task once and returns when all are done. The caller is thread 0.
cdef void run_tasks(Task function, void* job, Py_ssize_t tasks, Py_ssize_t threads) noexcept nogil

# The monotonic clock, in nanoseconds.
cdef long long now() noexcept nogil
