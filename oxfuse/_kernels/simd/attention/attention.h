/* Scores a few queries against keys as they lie in a cache, a row for each. */
#ifndef OXFUSE_ATTENTION_H
#define OXFUSE_ATTENTION_H

#include <stddef.h>

/* Keys go this many at a time, and so do their features. */
enum { KEY_BLOCK = 8, MAX_FEW_QUERIES = 8 };

/* Strides count floats. `count` is at least KEY_BLOCK, and `depth` is a multiple of it within one chunk. */
typedef struct {
    const float *const *queries;
    const float *keys, *values; /* The values are only fetched, for the product that follows. */
    float *scores;
    ptrdiff_t rows, count, depth, width, key_row, value_row, score_row;
    float key_scale;
} FewQueries;

typedef void (*ScoreFew)(const FewQueries *few);

/* AVX-512 uses it too, since memory sets the pace. It is NULL on other architectures. */
extern const ScoreFew avx2_score_few;

#endif
