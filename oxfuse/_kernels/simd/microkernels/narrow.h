/* The GEMM micro-kernel for a few columns, on x86. Lanes go down the rows, so the left operand is transposed in registers. */
#include "accumulators.h"

/* A piece is the 16 bytes within which shuffles are cheap. */
enum { PIECE = 16 / SIZE };

#if VECTOR_BYTES == 64
#define SHUFFLE(name) _mm512_##name
#else
#define SHUFFLE(name) _mm256_##name
#endif

INLINE vreal zip(vreal a, vreal b, int high) {
#if REAL_BITS == 32
    return high ? SHUFFLE(unpackhi_ps)(a, b) : SHUFFLE(unpacklo_ps)(a, b);
#else
    return high ? SHUFFLE(unpackhi_pd)(a, b) : SHUFFLE(unpacklo_pd)(a, b);
#endif
}

/* A piece from each of the rows 0, PIECE, 2 * PIECE and so on. */
INLINE vreal load_pieces(const real *const *rows, ptrdiff_t k) {
#define FROM(i) _mm_loadu_ps((const float *)(rows[i * PIECE] + k))
#if VECTOR_BYTES == 64
    __m512 half = _mm512_insertf32x4(_mm512_castps128_ps512(FROM(0)), FROM(1), 1);
    return (vreal)_mm512_insertf32x4(_mm512_insertf32x4(half, FROM(2), 2), FROM(3), 3);
#else
    return (vreal)_mm256_set_m128(FROM(1), FROM(0));
#endif
#undef FROM
}

/* Lane i of x[j] becomes rows[i][k + j]. */
INLINE void load_columns(vreal x[PIECE], const real *const *rows, ptrdiff_t k) {
    UNROLL for (int j = 0; j < PIECE; j++) x[j] = load_pieces(rows + j, k);
    UNROLL for (int round = 0; round < PIECE / 2; round++) {
        vreal zipped[PIECE];
        UNROLL for (int j = 0; j < PIECE; j++) zipped[j] = zip(x[j / 2], x[j / 2 + PIECE / 2], j % 2);
        UNROLL for (int j = 0; j < PIECE; j++) x[j] = zipped[j];
    }
}

INLINE void narrow_tile(const KernelArgs *args, int cols) {
    const ptrdiff_t depth = args->depth, right_row = args->right_row;
    const char *right = args->right;
    const real *rows[LANES];
    real kept[PIECE][LANES];
    vreal sums[PIECE], x[PIECE];
    UNROLL for (int j = 0; j < cols; j++) sums[j] = (vreal){0};
    if (args->resume) UNROLL for (int j = 0; j < cols; j++) {
        for (int i = 0; i < args->rows; i++) kept[j][i] = ((const real *)(args->sums + i * args->sums_row))[j];
        sums[j] = load(kept[j], args->rows);
    }

#define ADVANCE(column) \
    UNROLL for (int j = 0; j < cols; j++) sums[j] = fused(column, load_splat(right + j * SIZE), sums[j])
    for (ptrdiff_t tap = 0; tap < args->taps; tap++) {
        /* Spare lanes repeat the first row. */
        UNROLL for (int i = 0; i < LANES; i++)
            rows[i] = (const real *)(args->left[tap * args->left_tap + (i < args->rows ? i : 0)] + args->skip);
        ptrdiff_t k = 0;
        for (; k + PIECE <= depth; k += PIECE) {
            load_columns(x, rows, k);
            UNROLL for (int step = 0; step < PIECE; step++, right += right_row) ADVANCE(x[step]);
        }
        for (; k < depth; k++, right += right_row) {
            vreal column;
            UNROLL for (int i = 0; i < LANES; i++) column[i] = rows[i][k];
            ADVANCE(column);
        }
    }
#undef ADVANCE

    /* Adding +0 turns the -0 of an underflow into +0. */
    UNROLL for (int j = 0; j < cols; j++) store(kept[j], sums[j] + (vreal){0}, LANES);
    for (int i = 0; i < args->rows; i++)
        UNROLL for (int j = 0; j < cols; j++) ((real *)(args->sums + i * args->sums_row))[j] = kept[j][i];
}

/* It applies no post-ops, since those need whole vectors. */
static void narrow_kernel(const KernelArgs *args) {
    if (args->bytes == SIZE) narrow_tile(args, 1);
    else if (args->bytes == PIECE * SIZE) narrow_tile(args, PIECE);
    else if (args->bytes == 2 * SIZE) narrow_tile(args, 2);
    else if (PIECE > 2) narrow_tile(args, 3);
}
