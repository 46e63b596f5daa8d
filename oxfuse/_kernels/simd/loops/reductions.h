/* Sums and means (rule 4) and extremes (rule 9) of each row. */
#include "contract.h"
#include "loops.h"
#include "real.h"

enum { SUM_LANES = 32, SUM_VECTORS = SUM_LANES / LANES_F64 };

INLINE double add_lanes(vf64 sums[SUM_VECTORS]) {
    /* Each upper half joins the lower one. As two nested loops, this would keep the sums out of registers. */
    UNROLL for (int i = SUM_VECTORS - 1; i > 0; i--) sums[i - (1 << (31 - __builtin_clz(i)))] += sums[i];
    vf64 sum = sums[0];
    UNROLL for (int h = LANES_F64 / 2; h > 0; h /= 2) {
        vf64 across;
        UNROLL for (int i = 0; i < LANES_F64; i++) across[i] = sum[i ^ h];
        sum += across;
    }
    return sum[0];
}

/* A lane starts from +0 and so is never -0: the zeros that pad the last vector change nothing. */
INLINE double sum_chunk(const real *x, ptrdiff_t count) {
    vf64 sums[SUM_VECTORS];
    UNROLL for (int i = 0; i < SUM_VECTORS; i++) sums[i] = (vf64){0};
    for (; count >= SUM_LANES; count -= SUM_LANES, x += SUM_LANES)
        UNROLL for (int i = 0; i < SUM_VECTORS; i++) sums[i] += load_doubles(x + i * LANES_F64);
    _Pragma("GCC unroll 16") for (int i = 0; i < SUM_VECTORS; i++, count -= LANES_F64, x += LANES_F64) {
        if (count <= 0) break;
        if (count >= LANES_F64) {
            sums[i] += load_doubles(x);
        } else {
            vreal last = load(x, (int)count);
            sums[i] += load_doubles((const real *)&last);
        }
    }
    return add_lanes(sums);
}

/* The totals of chunks are summed like elements, so they form chunks of their own. */
static double sum_chunks(const real *x, ptrdiff_t count) {
    if (count <= CHUNK) return sum_chunk(x, count);
    ptrdiff_t piece = CHUNK;
    while ((count - 1) / piece >= CHUNK) piece *= CHUNK;
    vf64 sums[SUM_VECTORS] = {{0}};
    for (int i = 0; count > 0; i = (i + 1) % SUM_LANES, count -= piece, x += piece)
        sums[i / LANES_F64][i % LANES_F64] += sum_chunks(x, count < piece ? count : piece);
    return add_lanes(sums);
}

INLINE double sum(const real *x, ptrdiff_t count) {
    return UNLIKELY(count > CHUNK) ? sum_chunks(x, count) : sum_chunk(x, count);
}

/* The least of sign * x. A maximum is taken this way because `minimum` is the cheaper of the two. */
INLINE real least(const real *x, ptrdiff_t count, real sign) {
    enum { WAYS = 4 }; /* Independent chains hide the latency of `minimum`. */
    vreal best = splat(__builtin_inf());
    if (count < LANES) {
        vreal lane;
        UNROLL for (int i = 0; i < LANES; i++) lane[i] = i;
        best = choose((vword)(lane < (real)count), sign * load(x, (int)count), best);
    } else {
        /* The last vector overlaps the one before, which cannot change an extreme. */
        const real *last = x + count - LANES;
        best = sign * load(last, LANES);
        if (count >= WAYS * LANES) {
            vreal ways[WAYS] = {best, best, best, best};
            for (; last - x >= (WAYS - 1) * LANES; x += WAYS * LANES)
                UNROLL for (int i = 0; i < WAYS; i++) ways[i] = minimum(ways[i], sign * load(x + i * LANES, LANES));
            best = minimum(minimum(ways[0], ways[1]), minimum(ways[2], ways[3]));
        }
        for (; x < last; x += LANES) best = minimum(best, sign * load(x, LANES));
    }
    UNROLL for (int h = LANES / 2; h > 0; h /= 2) {
        vreal across;
        UNROLL for (int i = 0; i < LANES; i++) across[i] = best[i ^ h];
        best = minimum(best, across);
    }
    return best[0];
}

/* Name, and the result in terms of the row x and its count. */
#define EACH_REDUCTION(X)           \
    X(sum, sum(x, count))           \
    X(mean, sum(x, count) / count)  \
    X(max, -least(x, count, -1))    \
    X(min, least(x, count, 1))

#define DEFINE_REDUCTION(name, value)                                             \
    static void loop_##name(const Call *call) {                                   \
        Block to = call->result, from = call->operands[0];                        \
        const ptrdiff_t rows = call->rows, count = call->cols;                    \
        for (ptrdiff_t i = 0; i < rows; i++) {                                    \
            const real *x = (const real *)(from.data + i * from.row);             \
            *(real *)(to.data + i * to.row) = (real)(value);                      \
        }                                                                         \
    }
EACH_REDUCTION(DEFINE_REDUCTION)
