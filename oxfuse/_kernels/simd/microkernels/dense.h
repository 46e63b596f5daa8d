/* The GEMM micro-kernel: each element of the left operand meets a whole row of the right one. */
#include "accumulators.h"

#define VECTORS_FOR(rows) ((rows) == 1 ? WIDEST : (rows) == 2 ? 4 : NR_VECTORS)

INLINE vreal accumulate(KernelKind kind, vreal a, vreal b, vreal sum) {
    if (kind == DENSE) return add_product(a, b, sum);
    if (kind == BYTES) return (vreal)dot_bytes((vi32)a, (vi32)b, (vi32)sum);
    return (vreal)dot_small_bytes((vi32)a, (vi32)b, (vi32)sum);
}

/* Where a product of bytes takes several instructions, GCC would split the left operand in scalar registers, and
 * put off the additions until their terms spill. This fixes a vector in a register, at its place in the order. */
INLINE vreal pinned(KernelKind kind, vreal x) {
#if defined(__x86_64__) && VECTOR_BYTES >= 32 && !defined(WITH_VNNI)
    if (kind != DENSE) __asm__ volatile("" : "+v"(x));
#endif
    return x;
}

INLINE void advance(vreal sums[][WIDEST], const real *const *left, ptrdiff_t k, const char *right,
                    KernelKind kind, int rows, int vectors) {
    vreal b[WIDEST];
    UNROLL for (int v = 0; v < vectors; v++) b[v] = load(right + v * VECTOR_BYTES, LANES);
    UNROLL for (int i = 0; i < rows; i++) {
#if defined(__x86_64__) && VECTOR_BYTES == 64
        /* A broadcast of its own, for one multiply-add, costs a third of the speed. */
        if (kind == DENSE && vectors == 1) {
            if (SIZE == 4) __asm__("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sums[i][0]) : "v"(b[0]), "m"(left[i][k]));
            else __asm__("vfmadd231pd %2%{1to8%}, %1, %0" : "+v"(sums[i][0]) : "v"(b[0]), "m"(left[i][k]));
            continue;
        }
#endif
        vreal a = kind == DENSE ? left[i][k] - (vreal){0} : pinned(kind, load_splat(left[i] + k));
        UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = pinned(kind, accumulate(kind, a, b[v], sums[i][v]));
    }
}

/* The register tile that starts `first` bytes into the panel. */
INLINE void tile(const KernelArgs *args, int first, KernelKind kind, int rows, int vectors) {
    args = afresh(args);
    const ptrdiff_t depth = args->depth, right_row = args->right_row;
    const char *right = args->right + first;
    /* Each tile fetches its share. */
    const ptrdiff_t ahead_step = 2 * args->ahead_step * vectors * VECTOR_BYTES / PANEL_BYTES;
    const char *ahead = args->ahead + args->ahead_step * first * args->taps * depth / PANEL_BYTES;
    vreal sums[MR][WIDEST];
    EACH_SUM sums[i][v] = (vreal){0};
    if (args->resume) EACH_SUM sums[i][v] = load(args->sums + i * args->sums_row + first + v * VECTOR_BYTES, LANES);

    for (ptrdiff_t tap = 0; tap < args->taps; tap++) {
        const real *left[MR];
        UNROLL for (int i = 0; i < rows; i++)
            left[i] = (const real *)(args->left[tap * args->left_tap + i] + args->skip) + depth;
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
    store_tile(sums, args, first, kind, rows, vectors);
}

#if VECTOR_BYTES == 64
/* With one vector of columns, MR chains are too few to hide the latency of a multiply-add. */
enum { TALL_MR = 12 };

INLINE void tall_tile(const KernelArgs *args) {
    const ptrdiff_t depth = args->depth, right_row = args->right_row;
    const char *right = args->right;
    vreal sums[TALL_MR][WIDEST];
    UNROLL for (int i = 0; i < TALL_MR; i++)
        sums[i][0] = args->resume ? load(args->sums + i * args->sums_row, LANES) : (vreal){0};
    for (ptrdiff_t tap = 0; tap < args->taps; tap++) {
        const KernelArgs *at = afresh(args);
        const real *left[TALL_MR];
        UNROLL for (int i = 0; i < TALL_MR; i++) left[i] = (const real *)(at->left[tap * at->left_tap + i] + at->skip);
        ptrdiff_t count = depth;
        /* Moving every pointer now and then is cheaper than an index in each address. */
        for (; count >= 8; count -= 8) {
            UNROLL for (int k = 0; k < 8; k++, right += right_row) advance(sums, left, k, right, DENSE, TALL_MR, 1);
            UNROLL for (int i = 0; i < TALL_MR; i++) __asm__("" : "=r"(left[i]) : "0"(left[i] + 8));
        }
        for (ptrdiff_t k = 0; k < count; k++, right += right_row) advance(sums, left, k, right, DENSE, TALL_MR, 1);
    }
    store_tile(sums, args, 0, DENSE, TALL_MR, 1);
}
#endif

INLINE void tiles(const KernelArgs *args, KernelKind kind, int rows) {
    for (int first = 0, vectors; first < args->bytes; first += vectors * VECTOR_BYTES) {
        vectors = (args->bytes - first + VECTOR_BYTES - 1) / VECTOR_BYTES;
        if (vectors >= VECTORS_FOR(rows)) tile(args, first, kind, rows, vectors = VECTORS_FOR(rows));
        else if (VECTORS_FOR(rows) > 4 && vectors >= 4) tile(args, first, kind, rows, vectors = 4);
        else if (VECTORS_FOR(rows) > 3 && vectors == 3) tile(args, first, kind, rows, 3);
        else if (VECTORS_FOR(rows) > 2 && vectors == 2) tile(args, first, kind, rows, 2);
        else tile(args, first, kind, rows, vectors = 1);
    }
}
