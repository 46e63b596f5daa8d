#include "attention.h"

#ifdef __x86_64__
#include "avx2.h"

enum { LINE = 16, KEYS_AHEAD = 2 * KEY_BLOCK };

INLINE void fetch_block(const float *first, ptrdiff_t row) {
    UNROLL for (int i = 0; i < KEY_BLOCK; i++) __builtin_prefetch(first + i * row, 0, 2);
}

/* Keys are transposed in registers, so that each lane follows one chain. Meanwhile the next ones arrive. */
INLINE void score(const FewQueries *few, int height) {
    const ptrdiff_t last = few->count - KEY_BLOCK, key_row = few->key_row;
    const vf32 scale = splat_f32(few->key_scale);
    const float *queries[MAX_FEW_QUERIES];
    UNROLL for (int r = 0; r < height; r++) queries[r] = few->queries[r < few->rows ? r : 0];

    for (ptrdiff_t next = 0; next < few->count; next += KEY_BLOCK) {
        const ptrdiff_t first = next < last ? next : last; /* The last block may overlap the one before. */
        const float *keys = few->keys + first * key_row, *values = few->values + first * few->value_row;
        const float *ahead = few->keys + (first + KEYS_AHEAD < last ? first + KEYS_AHEAD : last) * key_row;
        vf32 sums[MAX_FEW_QUERIES] = {{0}};
        for (ptrdiff_t k = 0; k < few->depth; k += KEY_BLOCK) {
            if (k % LINE == 0) fetch_block(ahead + k, key_row);
            else if (k < few->width) fetch_block(values + k, few->value_row);
            float features[KEY_BLOCK][KEY_BLOCK];
            transpose_square(features[0], KEY_BLOCK, keys + k, key_row);
            UNROLL for (int i = 0; i < KEY_BLOCK; i++) {
                const vf32 feature = load_f32(features[i]) * scale;
                UNROLL for (int r = 0; r < height; r++) sums[r] = fma_f32(splat_f32(queries[r][k + i]), feature, sums[r]);
            }
        }
        /* Adding +0 turns the -0 of an underflow into +0. */
        UNROLL for (int r = 0; r < height; r++)
            if (r < few->rows) store_f32(few->scores + r * few->score_row + first, sums[r] + 0.0f);
    }
}

static void score_few(const FewQueries *few) {
    if (few->rows <= MAX_FEW_QUERIES / 2) score(few, MAX_FEW_QUERIES / 2);
    else score(few, MAX_FEW_QUERIES);
}

const ScoreFew avx2_score_few = score_few;

END_OF_TARGET
#else
const ScoreFew avx2_score_few = NULL;
#endif
