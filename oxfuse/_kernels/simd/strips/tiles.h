/* Dense strips: each element of the left operand meets a whole row of the right one. */
#include "sums.h"

#define VECTORS_FOR(rows) ((rows) == 1 ? WIDEST : (rows) == 2 ? 4 : TILE_VECTORS)

INLINE vreal accumulate(StripKind kind, vreal a, vreal b, vreal sum) {
    if (kind == DENSE) return add_product(a, b, sum);
    if (kind == BYTES) return (vreal)dot_bytes((vi32)a, (vi32)b, (vi32)sum);
    return (vreal)dot_small_bytes((vi32)a, (vi32)b, (vi32)sum);
}

INLINE void advance(vreal sums[][WIDEST], const real *const *left, ptrdiff_t k, const char *right,
                    StripKind kind, int rows, int vectors) {
    vreal b[WIDEST];
    UNROLL for (int v = 0; v < vectors; v++) b[v] = load(right + v * VECTOR_BYTES, LANES);
    UNROLL for (int i = 0; i < rows; i++) {
        vreal a = kind == DENSE ? left[i][k] - (vreal){0} : load_splat(left[i] + k);
        UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = accumulate(kind, a, b[v], sums[i][v]);
    }
}

/* The part of a strip that starts `first` bytes in. */
INLINE void tile(const Strip *strip, int first, StripKind kind, int rows, int vectors) {
    strip = afresh(strip);
    const ptrdiff_t depth = strip->depth, right_row = strip->right_row;
    const char *right = strip->right + first;
    /* Each tile of the strip fetches its share. */
    const ptrdiff_t ahead_step = 2 * strip->ahead_step * vectors * VECTOR_BYTES / PANEL_BYTES;
    const char *ahead = strip->ahead + strip->ahead_step * first * strip->taps * depth / PANEL_BYTES;
    vreal sums[TILE_ROWS][WIDEST];
    EACH_SUM sums[i][v] = (vreal){0};
    if (strip->resume) EACH_SUM sums[i][v] = load(strip->sums + i * strip->sums_row + first + v * VECTOR_BYTES, LANES);

    for (ptrdiff_t tap = 0; tap < strip->taps; tap++) {
        const real *left[TILE_ROWS];
        UNROLL for (int i = 0; i < rows; i++)
            left[i] = (const real *)(strip->left[i * strip->left_row + tap] + strip->skip) + depth;
        ptrdiff_t k = -depth;
        if (depth & 1) {
            advance(sums, left, k++, right, kind, rows, vectors);
            right += right_row;
        }
        for (; k < 0; k += 2, right += 2 * right_row, ahead += ahead_step) {
            __builtin_prefetch(ahead, 0, 2);
            advance(sums, left, k, right, kind, rows, vectors);
            advance(sums, left, k + 1, right + right_row, kind, rows, vectors);
        }
    }
    leave(sums, strip, first, kind, rows, vectors);
}

INLINE void tiles(const Strip *strip, StripKind kind, int rows) {
    for (int first = 0, vectors; first < strip->bytes; first += vectors * VECTOR_BYTES) {
        vectors = (strip->bytes - first + VECTOR_BYTES - 1) / VECTOR_BYTES;
        if (vectors >= VECTORS_FOR(rows)) tile(strip, first, kind, rows, vectors = VECTORS_FOR(rows));
        else if (VECTORS_FOR(rows) > 4 && vectors >= 4) tile(strip, first, kind, rows, vectors = 4);
        else if (VECTORS_FOR(rows) > 3 && vectors == 3) tile(strip, first, kind, rows, 3);
        else if (VECTORS_FOR(rows) > 2 && vectors == 2) tile(strip, first, kind, rows, 2);
        else tile(strip, first, kind, rows, vectors = 1);
    }
}
