/* Micro-kernels in which channels do not mix: depthwise convolutions and pools. */
#include "accumulators.h"

/* `vectors` vectors of channels, starting `first` bytes in. Each has `lanes` channels. */
INLINE void channel_tile(const KernelArgs *args, KernelKind kind, int first, int rows, int vectors, int lanes) {
    args = afresh(args);
    const ptrdiff_t skip = args->skip + first;
    vreal sums[MR][WIDEST];
    EACH_SUM sums[i][v] = kind == MAX_POOL ? splat(-__builtin_inf()) : (vreal){0};
    if (UNLIKELY(args->resume))
        EACH_SUM sums[i][v] = load(args->sums + i * args->sums_row + first + v * VECTOR_BYTES, LANES);

    for (ptrdiff_t tap = 0; tap < args->taps; tap++) {
        vreal weights[NR_VECTORS];
        if (kind == DEPTHWISE)
            UNROLL for (int v = 0; v < vectors; v++)
                weights[v] = load(args->right + tap * args->right_row + first + v * VECTOR_BYTES, LANES);
        UNROLL for (int i = 0; i < rows; i++) {
            const char *from = args->left[i * args->left_row + tap] + skip;
            UNROLL for (int v = 0; v < vectors; v++) {
                vreal x = load(from + v * VECTOR_BYTES, lanes), sum = sums[i][v];
                sums[i][v] = kind == DEPTHWISE ? add_product(x, weights[v], sum) : kind == SUM_POOL ? sum + x : maximum(sum, x);
            }
        }
    }
    store_tile(sums, args, first, kind, rows, vectors);
}

INLINE void channel_tiles(const KernelArgs *args, KernelKind kind, int rows) {
    int first = 0;
    for (; first + NR_VECTORS * VECTOR_BYTES <= args->bytes; first += NR_VECTORS * VECTOR_BYTES)
        channel_tile(args, kind, first, rows, NR_VECTORS, LANES);
    for (; first + VECTOR_BYTES <= args->bytes; first += VECTOR_BYTES) channel_tile(args, kind, first, rows, 1, LANES);
    if (first < args->bytes) channel_tile(args, kind, first, rows, 1, (args->bytes - first) / SIZE % LANES);
}

/* These are bound by their loads, so fewer than MR rows may as well go a row at a time. */
INLINE void channel_kernel(const KernelArgs *args, KernelKind kind) {
    if (args->rows == MR) {
        channel_tiles(args, kind, MR);
        return;
    }
    KernelArgs row = *args;
    for (; row.rows > 0; row.rows--, row.row++, row.left += row.left_row, row.sums += row.sums_row)
        channel_tiles(&row, kind, 1);
}
