"""The one thread pool of the process.

Each thread starts on its own share of a job's tasks, so that it meets the same data from step to
step, and then takes what the others have left. The caller never waits for a worker that has not
started, so a sleeping or descheduled one costs nothing. A caller that finds the pool busy works alone.
"""

from libc.string cimport memset
from posix.signal cimport SIG_SETMASK, sigfillset, sigset_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from .platform cimport (
    IEEE_MODE, atomic_change, atomic_fence, atomic_next, atomic_publish, atomic_read, atomic_write,
    set_float_mode, spin_pause
)
from .kernel cimport share
from .memory cimport CHECKED


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_detach(pthread_t)
    int pthread_atfork(void*, void*, void (*)() noexcept nogil)
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_signal(pthread_cond_t*)

cdef extern from "Python.h" nogil:
    void PyGILState_Ensure()
    void PyEval_SaveThread()

cdef extern from "<signal.h>" nogil:
    int pthread_sigmask(int, const sigset_t*, sigset_t*)

cdef extern from "<sched.h>" nogil:
    int sched_yield()


cdef enum:
    IDLE, POSTED, WORKING

cdef enum:
    # Long enough to bridge the Python between two runs.
    SPIN_NANOSECONDS = 300_000
    SPINS_PER_YIELD = 128

# The padding keeps what different threads poll in different cache lines.
ctypedef struct Worker:
    Py_ssize_t state
    Py_ssize_t asleep
    char gap[128]
    Py_ssize_t next
    Py_ssize_t end
    char other_gap[128]
    pthread_mutex_t lock
    pthread_cond_t wake

ctypedef struct Pool:
    Py_ssize_t busy
    Py_ssize_t started  # Workers, not counting the caller.
    Task function
    void* job
    Py_ssize_t threads
    char gap[128]
    Worker workers[MAX_THREADS]

cdef Pool pool


cdef void forget_workers() noexcept nogil:
    """A forked child has none of its parent's threads."""
    memset(&pool, 0, sizeof(pool))


pthread_atfork(NULL, NULL, forget_workers)


cdef void take_tasks(Py_ssize_t thread) noexcept nogil:
    cdef Worker* owner
    cdef Py_ssize_t turn, task
    for turn in range(pool.threads):
        owner = &pool.workers[(thread + turn) % pool.threads]
        while atomic_read(&owner.next) < owner.end:
            task = atomic_next(&owner.next)
            if task < owner.end:
                pool.function(pool.job, task, thread)


cdef long long now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec * 1_000_000_000LL + time.tv_nsec


cdef bint spin_while(const Py_ssize_t* word, Py_ssize_t value) noexcept nogil:
    """Whether the word changed within a few microseconds. If not, a waiting thread gets the core."""
    for _ in range(SPINS_PER_YIELD):
        if atomic_read(word) != value:
            return True
        spin_pause()
    sched_yield()
    return False


cdef void await_post(Worker* worker) noexcept nogil:
    cdef long long deadline = now() + SPIN_NANOSECONDS
    while now() < deadline:
        if spin_while(&worker.state, IDLE):
            return
    pthread_mutex_lock(&worker.lock)
    atomic_write(&worker.asleep, True)
    # Whoever wakes it clears the flag. It then spins again, even if that post has been withdrawn.
    while atomic_read(&worker.asleep) and atomic_read(&worker.state) == IDLE:
        pthread_cond_wait(&worker.wake, &worker.lock)
    atomic_write(&worker.asleep, False)
    pthread_mutex_unlock(&worker.lock)


cdef void* serve(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    set_float_mode(IEEE_MODE)
    if CHECKED:  # Without a lasting thread state, an IndexError would be lost before it is reported.
        PyGILState_Ensure()
        PyEval_SaveThread()
    while True:
        await_post(worker)
        if atomic_change(&worker.state, POSTED, WORKING):
            take_tasks(worker - pool.workers)
            atomic_publish(&worker.state, IDLE)


cdef bint start_worker() noexcept nogil:
    cdef Worker* worker = &pool.workers[pool.started + 1]
    cdef pthread_t thread
    cdef sigset_t everything, before
    pthread_mutex_init(&worker.lock, NULL)
    pthread_cond_init(&worker.wake, NULL)
    # Signals are for Python's threads.
    sigfillset(&everything)
    pthread_sigmask(SIG_SETMASK, &everything, &before)
    cdef bint started = pthread_create(&thread, NULL, serve, worker) == 0
    pthread_sigmask(SIG_SETMASK, &before, NULL)
    if started:
        pthread_detach(thread)
        pool.started += 1
    return started


cdef void post(Py_ssize_t threads) noexcept nogil:
    cdef Worker* worker
    cdef Py_ssize_t i
    for i in range(1, threads):
        atomic_publish(&pool.workers[i].state, POSTED)
    atomic_fence()
    for i in range(1, threads):
        worker = &pool.workers[i]
        if atomic_read(&worker.asleep):
            pthread_mutex_lock(&worker.lock)
            atomic_write(&worker.asleep, False)
            pthread_cond_signal(&worker.wake)
            pthread_mutex_unlock(&worker.lock)


cdef void run_tasks(Task function, void* job, Py_ssize_t tasks, Py_ssize_t threads) noexcept nogil:
    cdef Py_ssize_t i
    threads = min(threads, tasks, <Py_ssize_t>MAX_THREADS)
    if threads < 2 or not atomic_change(&pool.busy, False, True):
        for i in range(tasks):
            function(job, i, 0)
        return
    while pool.started + 1 < threads and start_worker():
        pass
    threads = min(threads, pool.started + 1)
    pool.function, pool.job, pool.threads = function, job, threads
    for i in range(threads):
        pool.workers[i].next, pool.workers[i].end = share(tasks, i, threads), share(tasks, i + 1, threads)
    post(threads)
    take_tasks(0)
    for i in range(1, threads):
        if atomic_read(&pool.workers[i].state) == POSTED:
            atomic_change(&pool.workers[i].state, POSTED, IDLE)
        while not spin_while(&pool.workers[i].state, WORKING):
            pass
    atomic_publish(&pool.busy, False)
