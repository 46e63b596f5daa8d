/* The GEMM micro-kernel for a left operand with tiny elements, such as attention's weights under a mask of -100.
 *
 * Intel's processors take over a hundred cycles for a multiply-add that meets a subnormal, and such a term almost never
 * changes a result. So two chains run side by side, in which it is replaced by a lower and an upper bound that are normal.
 * Rounding is monotonic, so the true chain stays between those, and ends where they do if they agree. */
#include "accumulators.h"
#include "platform.h"

#if REAL_BITS == 32
#define TINY_BOUND 0x1p-100f
#else
#define TINY_BOUND 0x1p-960
#endif

INLINE vword signs(void) { return (vword)splat(-0.0); }

INLINE vword is_tiny(vreal x) {
    const vword size = (vword)x & ~signs();
    return (vword)(size > 0) & (vword)(size < (vword)splat(TINY_BOUND));
}

/* Up to a vector of a row's piece, from element k on. Spare rows repeat the first. */
INLINE vreal load_left(const KernelArgs *args, int i, ptrdiff_t tap, ptrdiff_t k) {
    const real *from = (const real *)(args->left[tap * args->left_tap + (i < args->rows ? i : 0)] + args->skip) + k;
    return args->depth - k >= LANES ? load(from, LANES) : load(from, (int)(args->depth - k));
}

INLINE int has_tiny(const KernelArgs *args) {
    vword found = {0};
    for (ptrdiff_t tap = 0; tap < args->taps; tap++)
        for (int i = 0; i < args->rows; i++)
            for (ptrdiff_t k = 0; k < args->depth; k += LANES) found |= is_tiny(load_left(args, i, tap, k));
    return any_lane((vi32)found);
}

/* One vector of each row's sums, `first` bytes into the panel. False if the bounds leave any in doubt. */
INLINE int bound_sums(const KernelArgs *args, int first, char sums[MR][PANEL_BYTES]) {
    const char *right = args->right + first;
    vreal low[MR], high[MR];
    UNROLL for (int i = 0; i < MR; i++)
        low[i] = high[i] = args->resume && i < args->rows ? load(args->sums + i * args->sums_row + first, LANES) : (vreal){0};
    for (ptrdiff_t tap = 0; tap < args->taps; tap++)
        for (ptrdiff_t k = 0; k < args->depth; k += LANES) {
            real lows[MR][LANES], highs[MR][LANES];
            UNROLL for (int i = 0; i < MR; i++) {
                const vreal x = load_left(args, i, tap, k);
                store(lows[i], choose(is_tiny(x), splat(-TINY_BOUND), x), LANES);
                store(highs[i], choose(is_tiny(x), splat(TINY_BOUND), x), LANES);
            }
            for (ptrdiff_t j = 0; j < LANES && k + j < args->depth; j++, right += args->right_row)
                UNROLL for (int i = 0; i < MR; i++) {
                    /* Only for a tiny element do the two differ, in their sign. They then meet a magnitude. */
                    const vreal below = load_splat(&lows[i][j]), above = load_splat(&highs[i][j]);
                    const vreal factor = (vreal)((vword)load(right, LANES) & ~((vword)below ^ (vword)above));
                    low[i] = add_product(below, factor, low[i]);
                    high[i] = add_product(above, factor, high[i]);
                }
        }
    vword doubt = {0};
    UNROLL for (int i = 0; i < MR; i++) {
        if (i < args->rows) doubt |= (vword)(low[i] != high[i]);
        store(sums[i] + first, low[i], LANES);
    }
    return !any_lane((vi32)doubt);
}

INLINE void tiny_kernel(const KernelArgs *args, void (*dense)(const KernelArgs *)) {
    if (!has_tiny(args)) return dense(args);
    raise_subnormal_flag(); /* The next panel probably has the same rows. */
    char sums[MR][PANEL_BYTES];
    for (int first = 0; first < args->bytes; first += VECTOR_BYTES)
        if (!bound_sums(args, first, sums)) return dense(args);
    KernelArgs finished = *args;
    finished.sums = sums[0], finished.sums_row = PANEL_BYTES, finished.resume = 1, finished.taps = 0;
    dense(&finished);
}
