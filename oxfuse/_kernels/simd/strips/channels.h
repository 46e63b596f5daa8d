/* Strips in which channels do not mix: depthwise convolutions and pools. */
#include "real.h"
#include "strips.h"

/* `vectors` vectors of channels, starting `first` bytes in. Each has `lanes` channels. */
INLINE void channel_tile(const Strip *strip, StripKind kind, int first, int rows, int vectors, int lanes) {
    char *const to = strip->sums + first;
    const ptrdiff_t sums_row = strip->sums_row, skip = strip->skip + first;
    const vreal start = kind == WINDOW_MAX ? splat(-__builtin_inf()) : (vreal){0};
    vreal sums[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = start;
    if (UNLIKELY(strip->resume))
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = load(to + i * sums_row + v * VECTOR_BYTES, LANES);

    for (ptrdiff_t tap = 0; tap < strip->taps; tap++) {
        vreal weights[TILE_VECTORS];
        if (kind == DEPTHWISE)
            UNROLL for (int v = 0; v < vectors; v++)
                weights[v] = load(strip->right + tap * strip->right_row + first + v * VECTOR_BYTES, LANES);
        UNROLL for (int i = 0; i < rows; i++) {
            const char *from = strip->left[i * strip->left_row + tap] + skip;
            UNROLL for (int v = 0; v < vectors; v++) {
                vreal x = load(from + v * VECTOR_BYTES, lanes), sum = sums[i][v];
                sums[i][v] = kind == DEPTHWISE ? fused(x, weights[v], sum) : kind == WINDOW_SUM ? sum + x : maximum(sum, x);
            }
        }
    }

    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int v = 0; v < vectors; v++)
            store(to + i * sums_row + v * VECTOR_BYTES, kind == DEPTHWISE ? sums[i][v] + (vreal){0} : sums[i][v], LANES);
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
    for (; row.rows > 0; row.rows--, row.left += row.left_row, row.sums += row.sums_row) channel_tiles(&row, kind, 1);
}
