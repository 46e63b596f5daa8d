/* Strips in which channels do not mix: depthwise convolutions and pools. */
#include "sums.h"

/* `vectors` vectors of channels, starting `first` bytes in. Each has `lanes` channels. */
INLINE void channel_tile(const Strip *strip, StripKind kind, int first, int rows, int vectors, int lanes) {
    strip = afresh(strip);
    const ptrdiff_t skip = strip->skip + first;
    vreal sums[TILE_ROWS][WIDEST];
    EACH_SUM sums[i][v] = kind == WINDOW_MAX ? splat(-__builtin_inf()) : (vreal){0};
    if (UNLIKELY(strip->resume))
        EACH_SUM sums[i][v] = load(strip->sums + i * strip->sums_row + first + v * VECTOR_BYTES, LANES);

    for (ptrdiff_t tap = 0; tap < strip->taps; tap++) {
        vreal weights[TILE_VECTORS];
        if (kind == DEPTHWISE)
            UNROLL for (int v = 0; v < vectors; v++)
                weights[v] = load(strip->right + tap * strip->right_row + first + v * VECTOR_BYTES, LANES);
        UNROLL for (int i = 0; i < rows; i++) {
            const char *from = strip->left[i * strip->left_row + tap] + skip;
            UNROLL for (int v = 0; v < vectors; v++) {
                vreal x = load(from + v * VECTOR_BYTES, lanes), sum = sums[i][v];
                sums[i][v] = kind == DEPTHWISE ? add_product(x, weights[v], sum) : kind == WINDOW_SUM ? sum + x : maximum(sum, x);
            }
        }
    }
    leave(sums, strip, first, kind, rows, vectors);
}

INLINE void channel_tiles(const Strip *strip, StripKind kind, int rows) {
    int first = 0;
    for (; first + TILE_VECTORS * VECTOR_BYTES <= strip->bytes; first += TILE_VECTORS * VECTOR_BYTES)
        channel_tile(strip, kind, first, rows, TILE_VECTORS, LANES);
    for (; first + VECTOR_BYTES <= strip->bytes; first += VECTOR_BYTES) channel_tile(strip, kind, first, rows, 1, LANES);
    if (first < strip->bytes) channel_tile(strip, kind, first, rows, 1, (strip->bytes - first) / SIZE % LANES);
}

/* These are bound by their loads, so a short strip may as well go a row at a time. */
INLINE void channel_strip(const Strip *strip, StripKind kind) {
    if (strip->rows == TILE_ROWS) {
        channel_tiles(strip, kind, TILE_ROWS);
        return;
    }
    Strip row = *strip;
    for (; row.rows > 0; row.rows--, row.row++, row.left += row.left_row, row.sums += row.sums_row)
        channel_tiles(&row, kind, 1);
}
