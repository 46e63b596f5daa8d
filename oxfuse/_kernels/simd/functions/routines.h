/* The loop that rounds estimates. Include it after an instruction set's header, with ROUTINES defined. */
#include "estimates.h"
#include "functions.h"

/* Several independent vectors a step hide the latency of a polynomial. */
enum { WAYS = 4, BLOCK = WAYS * LANES_F64 };

/* On x86, GCC emits one vector's chain after another unless it schedules before allocating registers. */
#if defined(__clang__) || !defined(__x86_64__)
#define INTERLEAVED
#else
#define INTERLEAVED __attribute__((optimize("schedule-insns", "sched-pressure", "no-tree-ter")))
#endif

typedef vf64 Estimate(vf64 x);

/* Rounding to float32 drops 29 bits, and a midpoint is where they read 100...0. The test moves
 * them to the top of a word, so that the doubtful ones become the most negative integers.
 *
 * A subnormal result drops more bits, which this ignores. Such results are x itself, far from any
 * midpoint, except in exp and erf, where they are few enough that a test checks every one. */
INLINE vi32 near_midpoint(vf64 a, vf64 b) {
    typedef uint32_t vu32 __attribute__((vector_size(VECTOR_BYTES)));
    const int32_t margin = 8 << (53 - ESTIMATE_BITS);
    return (vi32)(((vu32)low_words((vi64)a, (vi64)b) << 3) + (uint32_t)margin) <= INT32_MIN + 2 * margin;
}

INLINE void round_block(const float *x, float *y, Estimate *estimate, Side *side) {
    vf64 values[WAYS];
    vi32 doubt = {0};
    UNROLL for (int i = 0; i < WAYS; i++) values[i] = estimate(load_widened(x + i * LANES_F64));
    UNROLL for (int i = 0; i < WAYS; i += 2) doubt |= near_midpoint(values[i], values[i + 1]);
    if (UNLIKELY(any_lane(doubt))) {
        double estimates[BLOCK];
        UNROLL for (int i = 0; i < WAYS; i++) store_f64(estimates + i * LANES_F64, values[i]);
        settle(x, estimates, y, BLOCK, side);
        return;
    }
    UNROLL for (int i = 0; i < WAYS; i += 2) store_f32(y + i * LANES_F64, narrow(values[i], values[i + 1]));
}

/* Fewer than BLOCK elements, by way of a whole block. */
static void round_rest(const float *x, float *y, int count, void (*apply)(const float *, float *, ptrdiff_t)) {
    float block[BLOCK] = {0};
    int whole = count - count % LANES_F32;
    UNROLL for (int i = 0; i + LANES_F32 < BLOCK; i += LANES_F32)
        if (i < whole) store_f32(block + i, load_f32(x + i));
    store_f32(block + whole, (vf32)load_first(x + whole, count - whole));
    apply(block, block, BLOCK);
    UNROLL for (int i = 0; i + LANES_F32 < BLOCK; i += LANES_F32)
        if (i < whole) store_f32(y + i, load_f32(block + i));
    store_first(y + whole, (vi32)load_f32(block + whole), count - whole);
}

/* One element with no block around it, for a loop over scalars that waits for each. False if it is in doubt. */
INLINE int round_one(const float *x, float *y, Estimate *estimate) {
    const vf64 value = estimate((double)*x - (vf64){0});
    if (UNLIKELY(any_lane(near_midpoint(value, value)))) return 0;
    *y = narrow(value, value)[0];
    return 1;
}

#define DEFINE_ROUTINE(name)                                                          \
    INTERLEAVED static void apply_##name(const float *x, float *y, ptrdiff_t count) { \
        if (count == 1 && round_one(x, y, estimate_##name)) return;                   \
        for (; count >= BLOCK; count -= BLOCK, x += BLOCK, y += BLOCK)                \
            round_block(x, y, estimate_##name, side_of_##name);                       \
        if (count > 0) round_rest(x, y, (int)count, apply_##name);                    \
    }
EACH_FUNCTION(DEFINE_ROUTINE)

/* Composites around one function, with each step rounded: the name, the function, its operand in terms of x, and
 * the result in terms of x and the function's value f. */
#define EACH_COMPOSITE(X)               \
    X(sigmoid, exp, -x, 1 / (1 + f))    \
    X(silu, exp, -x, x * (1 / (1 + f))) \
    X(gelu_gate, erf, x / 0x1.6a09e6p0f, f + 1)

#define DEFINE_COMPOSITE(name, function, operand, result)                              \
    static void apply_##name(const float *from, float *to, ptrdiff_t count) {          \
        enum { PIECE = 256 };                                                          \
        for (float values[PIECE]; count > 0; count -= PIECE, from += PIECE, to += PIECE) { \
            const int n = count < PIECE ? count : PIECE;                               \
            for (int i = 0; i < n; i++) {                                              \
                const float x = from[i];                                               \
                values[i] = operand;                                                   \
            }                                                                          \
            apply_##function(values, values, n);                                       \
            for (int i = 0; i < n; i++) {                                              \
                const float x __attribute__((unused)) = from[i], f = values[i];        \
                to[i] = result;                                                        \
            }                                                                          \
        }                                                                              \
    }
EACH_COMPOSITE(DEFINE_COMPOSITE)

#ifdef WITH_PAIRS
#include "pairs.h"
#else
#define FASTER_ROUTINES
#endif

#define LIST_ROUTINE(name, ...) {#name, apply_##name},
const Routine ROUTINES[] = {FASTER_ROUTINES EACH_FUNCTION(LIST_ROUTINE) EACH_COMPOSITE(LIST_ROUTINE){NULL, NULL}};
