/* The atomic operations of the thread pool. All but atomic_publish are sequentially consistent. */
#ifndef OXFUSE_ATOMICS_H
#define OXFUSE_ATOMICS_H

#include <stddef.h>

static inline ptrdiff_t atomic_read(const ptrdiff_t *word) { return __atomic_load_n(word, __ATOMIC_SEQ_CST); }
static inline void atomic_write(ptrdiff_t *word, ptrdiff_t value) { __atomic_store_n(word, value, __ATOMIC_SEQ_CST); }

/* Whoever reads the value also sees what was written before it. */
static inline void atomic_publish(ptrdiff_t *word, ptrdiff_t value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }

/* Adds one, and returns what was there. */
static inline ptrdiff_t atomic_next(ptrdiff_t *word) { return __atomic_fetch_add(word, 1, __ATOMIC_SEQ_CST); }

static inline int atomic_change(ptrdiff_t *word, ptrdiff_t old, ptrdiff_t value) {
    return __atomic_compare_exchange_n(word, &old, value, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static inline void atomic_fence(void) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

#endif
