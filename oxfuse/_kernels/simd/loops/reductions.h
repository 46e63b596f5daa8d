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

INLINE vreal lane_numbers(void) {
    vreal lane;
    UNROLL for (int i = 0; i < LANES; i++) lane[i] = i;
    return lane;
}

/* The least of sign * x. A maximum is taken this way because `minimum` is the cheaper of the two. */
INLINE real least(const real *x, ptrdiff_t count, real sign) {
    enum { WAYS = 4 }; /* Independent chains hide the latency of `minimum`. */
    vreal best = splat(__builtin_inf());
    if (count < LANES) {
        best = choose((vword)(lane_numbers() < (real)count), sign * load(x, (int)count), best);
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

INLINE vword matches(vreal x, real wanted, int is_nan) {
    return is_nan ? (vword)(x != x) : (vword)((vword)x == (vword)splat(wanted));
}

/* The first place of a value among some elements, or at least `count`. It goes backwards through all of them, since a
 * branch on each vector would be mispredicted. */
INLINE int search(const real *x, int count, real wanted, int is_nan) {
    int j = count <= LANES ? 0 : (count - 1) & -LANES;
    vreal places = lane_numbers() + (real)j;
    vreal first = choose(matches(load(x + j, count - j), wanted, is_nan), places, splat(count));
    while ((j -= LANES) >= 0) first = choose(matches(load(x + j, LANES), wanted, is_nan), places -= (real)LANES, first);
    UNROLL for (int h = LANES / 2; h > 0; h /= 2) {
        vreal across;
        UNROLL for (int i = 0; i < LANES; i++) across[i] = first[i ^ h];
        first = smaller(first, across);
    }
    return (int)first[0];
}

/* Where a value that the row holds first occurs. Any NaN finds the first NaN, and the zeros differ. */
INLINE int64_t first_place(const real *x, ptrdiff_t count, real wanted) {
    enum { BLOCK = 32 * LANES };
    for (ptrdiff_t start = 0; start < count; start += BLOCK) {
        const int length = count - start < BLOCK ? count - start : BLOCK;
        const int place = UNLIKELY(wanted != wanted) ? search(x + start, length, wanted, 1) : search(x + start, length, wanted, 0);
        if (place < length) return start + place;
    }
    return count - 1; /* Another thread of the caller's has changed the row since its extreme was found. */
}

/* Name, the result's type, and the result in terms of the row x and its count.
 * `find` is an arg-max or arg-min whose second operand is the extreme. */
#define EACH_REDUCTION(X)                                           \
    X(sum, real, sum(x, count))                                     \
    X(mean, real, sum(x, count) / count)                            \
    X(max, real, -least(x, count, -1))                              \
    X(min, real, least(x, count, 1))                                \
    X(argmax, int64_t, first_place(x, count, -least(x, count, -1))) \
    X(argmin, int64_t, first_place(x, count, least(x, count, 1)))   \
    X(find, int64_t, first_place(x, count, *(const real *)(call->operands[1].data + i * call->operands[1].row)))

#define DEFINE_REDUCTION(name, type, value)                                       \
    static void loop_##name(const Call *call) {                                   \
        Block to = call->result, from = call->operands[0];                        \
        const ptrdiff_t rows = call->rows, count = call->cols;                    \
        for (ptrdiff_t i = 0; i < rows; i++) {                                    \
            const real *x = (const real *)(from.data + i * from.row);             \
            *(type *)(to.data + i * to.row) = (type)(value);                      \
        }                                                                         \
    }
EACH_REDUCTION(DEFINE_REDUCTION)
