/* exp, erf and tanh, on which transformers spend their time, in pairs of float32s. That fills twice the
 * lanes of a float64 estimate, but needs AVX-512's lookups in registers.
 *
 * Both ends of the error bound are rounded. Where they differ, on under 1% of ordinary inputs, the
 * float64 routine decides. The bounds hold on all 2^32 inputs: run the sweep after any change. */
#include "pair_tables.h"

/* The rounded results, and which lanes are certain. */
typedef vf32 Attempt(vf32 x, __mmask16 *sure);

INLINE vf32 column(const float row[32], vf32 low_bits) {
    return _mm512_permutex2var_ps(load_f32(row), (__m512i)low_bits, load_f32(row + LANES_F32));
}

/* high + low = a * b + c, provided that c is zero or within a factor of two of the sum. */
INLINE vf32 exact_fma(vf32 a, vf32 b, vf32 c, vf32 *low) {
    vf32 high = fma_f32(a, b, c);
    *low = fma_f32(a, b, c - high);
    return high;
}

INLINE vf32 attempt_exp(vf32 x, __mmask16 *sure) {
    const float rounder = 0x1.8p18f; /* to a multiple of 1/32 */
    vf32 rounded = fma_f32(x, splat_f32(LOG2_E), splat_f32(rounder)), k = rounded - rounder;
    vf32 power = column(EXP_COLUMNS[0], rounded);
    vf32 r_high = fma_f32(k, splat_f32(-LN_2_PAIR[0]), x); /* exact */
    vf32 r_low = fma_f32(k, splat_f32(-LN_2_PAIR[1]), column(EXP_COLUMNS[1], rounded)), r = r_high + r_low;
    vf32 curve = fma_f32(fma_f32(r, splat_f32(1.0f / 24), splat_f32(1.0f / 6)), r, splat_f32(0.5f));
    vf32 low, high = exact_fma(power, r_high, power, &low);
    low = fma_f32(power, fma_f32(r * r, curve, r_low), low);

    const float error = 0x1p-35f;
    vf32 y = high + (low + error);
    /* Beyond this the result may be subnormal, and scaling would round it a second time. */
    __mmask16 normal = _mm512_cmp_ps_mask(_mm512_abs_ps(x), splat_f32(87.3f), _CMP_LT_OQ);
    __mmask16 scaled = _mm512_mask_cmp_ps_mask(normal, y, high + (low - error), _CMP_EQ_OQ);
    *sure = _kor_mask16(scaled, _mm512_cmp_ps_mask(x, splat_f32(-104), _CMP_LT_OQ));
    return _mm512_maskz_scalef_ps(scaled, y, k);
}

/* An odd and concave function of x, from the `count` columns of its polynomials in d, the distance from a centre. */
INLINE vf32 attempt_odd(vf32 x, vf32 d, vf32 low_bits, const float columns[][32], int count, __mmask16 *sure) {
    vf32 bend = column(columns[count - 1], low_bits);
    /* Everything but the leading parts of the first two terms. The curve is concave, so this is negative. */
    UNROLL for (int i = count - 2; i >= 3; i--) bend = fma_f32(bend, d, column(columns[i], low_bits));
    bend = fma_f32(bend, d, column(columns[1], low_bits));
    vf32 low, high = exact_fma(d, column(columns[2], low_bits), column(columns[0], low_bits), &low);

    /* The polynomial's error, and enough for a pair that underflows. The bend has its own, from rounding. */
    vf32 error = fma_f32(high, splat_f32(0x1p-35f), splat_f32(0x1p-120f));
    vf32 y = high + fma_f32(bend, splat_f32(1 - 0x1p-22f), low + error);
    *sure = _mm512_cmp_ps_mask(y, high + fma_f32(bend, splat_f32(1 + 0x1p-22f), low - error), _CMP_EQ_OQ);
    return (vf32)((vi32)y | ((vi32)x & INT32_MIN));
}

INLINE vf32 attempt_erf(vf32 x, __mmask16 *sure) {
    const float rounder = 0x1.8p20f; /* to a multiple of 1/8 */
    vf32 a = smaller_f32(splat_f32(3.93f), _mm512_abs_ps(x)), rounded = a + rounder;
    return attempt_odd(x, a - (rounded - rounder), rounded, ERF_COLUMNS, 9, sure);
}

/* The centres spread out as the curve flattens: each is 1 less than a number with three bits of fraction. */
INLINE vf32 attempt_tanh(vf32 x, __mmask16 *sure) {
    vf32 a = smaller_f32(splat_f32(9.1f), _mm512_abs_ps(x));
    vi32 leading = ((vi32)(a + 1) + (1 << 19) - 1) >> 20;
    return attempt_odd(x, a - ((vf32)(leading << 20) - 1), (vf32)leading, TANH_COLUMNS, 10, sure);
}

/* A composite's division overlaps with the next vector's function. */
#define DEFINE_ATTEMPT(name, function, operand, result)       \
    INLINE vf32 attempt_##name(vf32 x, __mmask16 *sure) {     \
        const vf32 f = attempt_##function(operand, sure);     \
        return result;                                        \
    }
EACH_COMPOSITE(DEFINE_ATTEMPT)

typedef void Surely(const float *x, float *y, ptrdiff_t count);
enum { STRETCH = 64 }; /* Vectors, and the bits of a word. */

/* The lanes that are not `sure` have not been written, so x is there even if it is y. */
static void redo(const float *x, float *y, const __mmask16 *sure, Surely *surely) {
    float lanes[(STRETCH + 1) * LANES_F32];
    const __m512i all = _mm512_set1_epi16(-1);
    uint64_t vectors = (uint64_t)_mm512_cmpneq_epi16_mask(_mm512_loadu_si512(sure + 32), all) << 32;
    vectors |= _mm512_cmpneq_epi16_mask(_mm512_loadu_si512(sure), all);
    if (!vectors) return;
    ptrdiff_t count = 0;
    for (uint64_t left = vectors; left; left &= left - 1) {
        const int i = __builtin_ctzll(left);
        const __mmask16 doubt = ~sure[i];
        store_f32(lanes + count, _mm512_maskz_compress_ps(doubt, _mm512_maskz_loadu_ps(doubt, x + i * LANES_F32)));
        count += __builtin_popcount(doubt);
    }
    surely(lanes, lanes, count);
    for (count = 0; vectors; vectors &= vectors - 1) {
        const int i = __builtin_ctzll(vectors);
        const __mmask16 doubt = ~sure[i];
        _mm512_mask_storeu_ps(y + i * LANES_F32, doubt, _mm512_maskz_expand_ps(doubt, load_f32(lanes + count)));
        count += __builtin_popcount(doubt);
    }
}

/* Doubts are noted and settled later, since a branch on each would often be mispredicted. */
INLINE void apply_in_pairs(const float *x, float *y, ptrdiff_t count, Attempt *attempt, Surely *surely) {
    for (; count > 0; count -= STRETCH * LANES_F32, x += STRETCH * LANES_F32, y += STRETCH * LANES_F32) {
        __mmask16 sure[STRETCH];
        memset(sure, -1, sizeof sure);
        const int whole = count / LANES_F32 < STRETCH ? count / LANES_F32 : STRETCH;
        _Pragma("GCC unroll 4") for (int i = 0; i < whole; i++) {
            __mmask16 certain;
            vf32 result = attempt(load_f32(x + i * LANES_F32), &certain);
            _mm512_mask_storeu_ps(y + i * LANES_F32, sure[i] = certain, result);
        }
        if (whole < STRETCH && count % LANES_F32) {
            __mmask16 present = (1 << count % LANES_F32) - 1;
            vf32 result = attempt(_mm512_maskz_loadu_ps(present, x + whole * LANES_F32), &sure[whole]);
            _mm512_mask_storeu_ps(y + whole * LANES_F32, sure[whole] & present, result);
            sure[whole] |= ~present;
        }
        redo(x, y, sure, surely);
    }
}

#define EACH_IN_PAIRS(X) X(exp) X(erf) X(tanh) EACH_COMPOSITE(X)

#define DEFINE_IN_PAIRS(name, ...)                                                       \
    INTERLEAVED static void name##_in_pairs(const float *x, float *y, ptrdiff_t count) { \
        apply_in_pairs(x, y, count, attempt_##name, apply_##name);                       \
    }
EACH_IN_PAIRS(DEFINE_IN_PAIRS)

#define LIST_IN_PAIRS(name, ...) {#name, name##_in_pairs},
#define FASTER_ROUTINES EACH_IN_PAIRS(LIST_IN_PAIRS)
