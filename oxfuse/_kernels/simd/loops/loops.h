/* The loops of fused programs that need vectors. loops.pxd says what a caller may pass.
 *
 * They are written once, for a type `real` (real.h), and compiled for each instruction set and width. */
#ifndef OXFUSE_LOOPS_H
#define OXFUSE_LOOPS_H

#include "call.h"

/* The loops of one instruction set and width. A null name ends the list. */
typedef struct {
    const char *name;
    Loop loop;
} NamedLoop;

extern const NamedLoop portable_f32_loops[], avx2_f32_loops[], avx512_f32_loops[], neon_f32_loops[];
extern const NamedLoop portable_f64_loops[], avx2_f64_loops[], avx512_f64_loops[], neon_f64_loops[];

/* The same elementwise call, as one long row if every block's rows follow one another. */
static inline __attribute__((always_inline)) Call flattened(const Call *call, int arity, const int *sizes) {
    Call flat = {call->rows, call->cols, call->result, {{0}}};
    int joined = flat.result.row == flat.cols * flat.result.step;
    _Pragma("GCC unroll 3") for (int k = 0; k < arity; k++) {
        Block x = call->operands[k];
        /* A single column never takes its step, so choose the one that lets it join. */
        if (flat.cols == 1) x.step = x.row == sizes[k] ? sizes[k] : 0;
        joined &= x.row == flat.cols * x.step;
        flat.operands[k] = x;
    }
    if (joined) {
        flat.cols *= flat.rows;
        flat.rows = 1;
    }
    return flat;
}

#endif
