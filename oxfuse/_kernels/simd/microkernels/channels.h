/* Micro-kernels in which channels do not mix: depthwise convolutions and pools. */
#include "accumulators.h"

/* Each of `lanes` bytes in a lane of its own. */
INLINE vi32 load_codes(const char *from, int lanes) {
    if (lanes == LANES) return load_bytes((const uint8_t *)from);
#if VECTOR_BYTES == 64
    return (vi32)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8((1u << lanes) - 1, from));
#else
    uint8_t codes[LANES_F32] = {0};
    for (int i = 0; i < lanes; i++) codes[i] = from[i];
    return load_bytes(codes);
#endif
}

/* x86 multiplies the halves of lanes faster than whole ones, and the upper half of a code's lane is 0. */
INLINE vi32 add_code_product(vi32 codes, vi32 weights, vi32 sums) {
#if defined(WITH_VNNI)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(weights));
    return sums;
#elif VECTOR_BYTES == 64
    return sums + (vi32)_mm512_madd_epi16((__m512i)codes, (__m512i)weights);
#elif VECTOR_BYTES == 32
    return sums + (vi32)_mm256_madd_epi16((__m256i)codes, (__m256i)weights);
#else
    return sums + codes * weights;
#endif
}

/* `vectors` vectors of channels, starting `first` bytes in. Each has `lanes` channels. */
INLINE void channel_tile(const KernelArgs *args, KernelKind kind, int first, int rows, int vectors, int lanes) {
    args = afresh(args);
    const ptrdiff_t skip = (args->skip + first) >> (kind == DEPTHWISE_BYTES ? 2 : 0);
    vreal sums[MR][WIDEST];
    EACH_SUM sums[i][v] = kind == MAX_POOL ? splat(-__builtin_inf()) : (vreal){0};
    if (UNLIKELY(args->resume))
        EACH_SUM sums[i][v] = load(args->sums + i * args->sums_row + first + v * VECTOR_BYTES, LANES);

    for (ptrdiff_t tap = 0; tap < args->taps; tap++) {
        vreal weights[NR_VECTORS];
        if (kind == DEPTHWISE || kind == DEPTHWISE_BYTES)
            UNROLL for (int v = 0; v < vectors; v++)
                weights[v] = load(args->right + tap * args->right_row + first + v * VECTOR_BYTES, LANES);
        UNROLL for (int i = 0; i < rows; i++) {
            const char *from = args->left[tap * args->left_tap + i] + skip;
            UNROLL for (int v = 0; v < vectors; v++) {
                if (kind == DEPTHWISE_BYTES) {
                    sums[i][v] = (vreal)add_code_product(load_codes(from + v * LANES, lanes), (vi32)weights[v], (vi32)sums[i][v]);
                    continue;
                }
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
    if (kind == DEPTHWISE_BYTES && NR_VECTORS > 2 && first + 2 * VECTOR_BYTES <= args->bytes) {
        channel_tile(args, kind, first, rows, 2, LANES);
        first += 2 * VECTOR_BYTES;
    }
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
    for (; row.rows > 0; row.rows--, row.row++, row.left++, row.sums += row.sums_row)
        channel_tiles(&row, kind, 1);
}
