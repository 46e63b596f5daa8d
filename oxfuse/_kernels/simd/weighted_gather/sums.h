/* Include this after an instruction set's header, with REAL_BITS and WEIGH defined. Vectors go across columns. */
#include "contract.h"
#include "real.h"
#include "taps.h"

enum { WAYS = 4, SUM_LANES = 32, HALVES = LANES / LANES_F64 };

/* One vector's columns in float64. */
typedef struct {
    vf64 halves[HALVES];
} Wide;

/* Tap t's row of the table, or null if it has none. `at` has been moved to the pick and the column in hand. */
INLINE const char *row_of(Taps at, ptrdiff_t t) {
    const int64_t index = *(const int64_t *)(at.indices.data + t * at.indices.row);
    return (uint64_t)index < (uint64_t)at.size ? at.table.data + index * at.table.row : NULL;
}

INLINE vreal weight_of(Taps at, ptrdiff_t t) { return load_splat(at.weights.data + t * at.weights.row); }

INLINE void from_the_left(Taps at, int ways, int width) {
    vreal totals[WAYS];
    UNROLL for (int i = 0; i < ways; i++) totals[i] = splat(-0.0);
    for (ptrdiff_t t = 0; t < at.count; t++) {
        const char *row = row_of(at, t);
        if (!row) continue;
        UNROLL for (int i = 0; i < ways; i++) totals[i] += load(row + i * VECTOR_BYTES, width) * weight_of(at, t);
    }
    UNROLL for (int i = 0; i < ways; i++) store(at.result.data + i * VECTOR_BYTES, totals[i], width);
}

INLINE void add(Wide *total, Wide term) { UNROLL for (int i = 0; i < HALVES; i++) total->halves[i] += term.halves[i]; }

/* A lane of rule 4 without terms would change nothing. */
INLINE Wide add_lanes(Wide *lanes, int used) {
    for (int half = SUM_LANES / 2; half > 0; half /= 2)
        for (; used > half; used--) add(&lanes[used - 1 - half], lanes[used - 1]);
    return lanes[0];
}

INLINE Wide sum_chunk(Taps at, int width) {
    Wide lanes[SUM_LANES];
    int lane = 0;
    do {
        Wide total = {{{0}}}, term;
        for (ptrdiff_t t = lane; t < at.count; t += SUM_LANES) {
            const char *row = row_of(at, t);
            if (!row) continue;
            const vreal product = load(row, width) * weight_of(at, t);
            UNROLL for (int i = 0; i < HALVES; i++) term.halves[i] = load_doubles((const real *)&product + i * LANES_F64);
            add(&total, term);
        }
        lanes[lane++] = total;
    } while (lane < SUM_LANES && lane < at.count);
    return add_lanes(lanes, lane);
}

/* The totals of chunks are summed like terms, so they form chunks of their own. */
static void sum_chunks(Wide *total, Taps at, int width) {
    if (at.count <= CHUNK) {
        *total = sum_chunk(at, width);
        return;
    }
    ptrdiff_t piece = CHUNK, left = at.count;
    while ((left - 1) / piece >= CHUNK) piece *= CHUNK;
    Wide lanes[SUM_LANES] = {{{{0}}}};
    for (int i = 0; left > 0; i = (i + 1) % SUM_LANES, left -= piece) {
        at.count = left < piece ? left : piece;
        sum_chunks(total, at, width);
        add(&lanes[i], *total);
        at.indices.data += piece * at.indices.row, at.weights.data += piece * at.weights.row;
    }
    *total = add_lanes(lanes, SUM_LANES);
}

INLINE void in_lanes(Taps at, int width) {
    Wide total;
    if (UNLIKELY(at.count > CHUNK)) sum_chunks(&total, at, width);
    else total = sum_chunk(at, width);
#if REAL_BITS == 32
    store(at.result.data, narrow(total.halves[0], total.halves[1]), width);
#else
    store(at.result.data, total.halves[0], width);
#endif
}

INLINE void each_pick(const Taps *taps, int from_left) {
    const Taps first = *taps;
    for (ptrdiff_t j = 0; j < first.picks; j++) {
        Taps at = first;
        at.indices.data += j * sizeof(int64_t), at.weights.data += j * SIZE, at.result.data += j * at.result.row;
        for (ptrdiff_t left = at.cols, width; left > 0; left -= width) {
            if (from_left && left >= WAYS * LANES) width = WAYS * LANES, from_the_left(at, WAYS, LANES);
            else if (left >= LANES) width = LANES, from_left ? from_the_left(at, 1, LANES) : in_lanes(at, LANES);
            else width = left, from_left ? from_the_left(at, 1, left & (LANES - 1)) : in_lanes(at, left & (LANES - 1));
            at.table.data += width * SIZE, at.result.data += width * SIZE;
        }
    }
}

static void weigh(const Taps *taps) { taps->from_left ? each_pick(taps, 1) : each_pick(taps, 0); }

const Weigh WEIGH = weigh;
