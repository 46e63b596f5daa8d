/* The micro-kernel of `weighted_take`: each row of the result is a weighted sum of rows of the table. */
#ifndef OXFUSE_TAPS_H
#define OXFUSE_TAPS_H

#include "call.h"

/* Rows are dense, with `cols` elements. `indices` (int64) and `weights` have a row for each of `count` taps,
 * and a column for each of the result's `picks` rows. */
typedef struct {
    Block result, table, indices, weights;
    ptrdiff_t count, picks, size, cols;
    int from_left;
} Taps;

typedef void (*Weigh)(const Taps *taps);

extern const Weigh portable_f32_weigh, avx2_f32_weigh, avx512_f32_weigh, neon_f32_weigh;
extern const Weigh portable_f64_weigh, avx2_f64_weigh, avx512_f64_weigh, neon_f64_weigh;

#endif
