/* Runs micro-ops on a burst of elements at a time. backends/cpu/superinstructions.py writes them. */
#ifndef OXFUSE_SUPERINSTRUCTIONS_H
#define OXFUSE_SUPERINSTRUCTIONS_H

#include <stdint.h>

#include "call.h"

enum { MAX_BLOCKS = 96, MAX_TEMPORARIES = 32, MAX_REPEATED = 8 };
/* Enough vectors to hide an operation's latency and its dispatch, and few enough for 16 registers. */
enum { WAYS = 8 };

/* The accumulator takes the result, and is the operand at the position `code % 3`. Any other operands are the
 * slots `a` and `b`. Temporaries have the first slots, and a call's blocks follow. */
typedef struct {
    int16_t code, a, b;
} MicroOp;

typedef struct {
    const char *const *names; /* By `code / 3`. A null name ends the list. */
    ptrdiff_t burst;          /* The elements in the accumulator. */
    /* `cols` is a multiple of a burst, or whole vectors that divide one. Then the rows make whole bursts, and those
     * of a block either follow one another or, for up to MAX_REPEATED blocks of reals, are all the same one. */
    void (*run)(const MicroOp *ops, int length, const Block *blocks, int count, ptrdiff_t rows, ptrdiff_t cols);
} Interpreter;

extern const Interpreter avx2_f32_interpreter, avx512_f32_interpreter, neon_f32_interpreter;
extern const Interpreter avx2_f64_interpreter, avx512_f64_interpreter, neon_f64_interpreter;

#endif
