/* Any CPU, with or without a fused multiply-add. Every other header offers these same operations. */
#define END_OF_TARGET

#define VECTOR_BYTES 16
#include "vector.h"

#define MR 4
#define NR_VECTORS 2

#ifdef __x86_64__
#define VECTOR_REGISTER "x"
#else
#define VECTOR_REGISTER "w"
#endif

#define EACH_LANE(type, lanes, expression) \
    type result;                           \
    UNROLL for (int i = 0; i < lanes; i++) result[i] = expression; \
    return result

/* LANES_F64 floats as doubles, and two vectors of doubles rounded into one of floats. */
INLINE vf64 load_widened(const float *from) { return (vf64){from[0], from[1]}; }
INLINE vf32 narrow(vf64 low, vf64 high) {
    vf32 rounded = {low[0], low[1], high[0], high[1]};
    /* GCC 12 drops the rounding if it can see a vector being narrowed and then widened again. */
    __asm__("" : "+" VECTOR_REGISTER(rounded));
    return rounded;
}

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
INLINE vf32 fma_f32(vf32 a, vf32 b, vf32 c) { EACH_LANE(vf32, 4, __builtin_fmaf(a[i], b[i], c[i])); }
#else
/* The sum rounded to odd: its last bit remembers an inexact result, so that rounding it again to
 * float32 gives what rounding once would. */
INLINE vf64 add_to_odd(vf64 a, vf64 b) {
    vf64 sum = a + b, b_part = sum - a;
    vf64 error = (a - (sum - b_part)) + (b - b_part);
    vu64 inexact = (vu64)((vf64)((vi64)error & INT64_MAX) > 0) >> 63;
    vu64 overshot = ((vu64)error ^ (vu64)sum) >> 63;
    return (vf64)(((vu64)sum - (inexact & overshot)) | inexact);
}

/* The product of two floats is exact in float64. */
INLINE vf32 fma_f32(vf32 a, vf32 b, vf32 c) {
    return narrow(add_to_odd((vf64){a[0], a[1]} * (vf64){b[0], b[1]}, (vf64){c[0], c[1]}),
                  add_to_odd((vf64){a[2], a[3]} * (vf64){b[2], b[3]}, (vf64){c[2], c[3]}));
}
#endif

/* C defines fma, sqrt and rint exactly, so no library can differ on them. */
INLINE vf64 fma_f64(vf64 a, vf64 b, vf64 c) { EACH_LANE(vf64, 2, __builtin_fma(a[i], b[i], c[i])); }
INLINE vf32 sqrt_f32(vf32 x) { EACH_LANE(vf32, 4, __builtin_sqrtf(x[i])); }
INLINE vf64 sqrt_f64(vf64 x) { EACH_LANE(vf64, 2, __builtin_sqrt(x[i])); }
INLINE vf32 round_f32(vf32 x) { EACH_LANE(vf32, 4, __builtin_rintf(x[i])); }
INLINE vf64 round_f64(vf64 x) { EACH_LANE(vf64, 2, __builtin_rint(x[i])); }

/* a * b + c, fused only where that is fast: for estimates whose error bound holds either way. */
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
INLINE vf64 multiply_add(vf64 a, vf64 b, vf64 c) { return fma_f64(a, b, c); }
#else
INLINE vf64 multiply_add(vf64 a, vf64 b, vf64 c) { return a * b + c; }
#endif

/* These give b where the two compare equal or either is NaN. */
INLINE vf32 larger_f32(vf32 a, vf32 b) { return select_f32(a > b, a, b); }
INLINE vf64 larger_f64(vf64 a, vf64 b) { return select_f64((vi64)(a > b), a, b); }
INLINE vf32 smaller_f32(vf32 a, vf32 b) { return select_f32(a < b, a, b); }
INLINE vf64 smaller_f64(vf64 a, vf64 b) { return select_f64((vi64)(a < b), a, b); }

/* Whether a comparison held anywhere. */
INLINE int any_lane(vi32 mask) { return (((vi64)mask)[0] | ((vi64)mask)[1]) != 0; }

/* Fewer than LANES_F32 32-bit words, touching no memory beyond them. Other lanes load as zero. */
INLINE vi32 load_first(const void *from, int words) { vi32 v = {0}; memcpy(&v, from, 4 * words); return v; }
INLINE void store_first(void *to, vi32 v, int words) { memcpy(to, &v, 4 * words); }

/* LANES_F32 bytes, to and from the low byte of each lane. */
INLINE vi32 load_bytes(const uint8_t *from) { return (vi32){from[0], from[1], from[2], from[3]}; }
INLINE void store_bytes(uint8_t *to, vi32 v) { UNROLL for (int i = 0; i < 4; i++) to[i] = v[i]; }

/* The low 32 bits of every lane of a and b, in no particular order. */
INLINE vi32 low_words(vi64 a, vi64 b) { return (vi32){((vi32)a)[0], ((vi32)a)[2], ((vi32)b)[0], ((vi32)b)[2]}; }

/* Lane i of columns[j] becomes entry j of the row that lane i of numbers picks, as in find_rows. */
INLINE void look_up(vf64 columns[4], const double (*table)[4], vi64 numbers) {
    const double *rows[LANES_F64];
    find_rows(rows, table, numbers);
    UNROLL for (int j = 0; j < 4; j++) columns[j] = (vf64){rows[0][j], rows[1][j]};
}

/* Adds to each lane of sums the four products of a's unsigned bytes and b's signed ones, exactly.
 * Every lane of a is the same. */
INLINE vi32 dot_bytes(vi32 a, vi32 b, vi32 sums) {
    UNROLL for (int shift = 0; shift < 32; shift += 8) sums += (a >> shift & 0xFF) * (b << (24 - shift) >> 24);
    return sums;
}

/* The same, where no byte of b is beyond 64 either way. */
INLINE vi32 dot_small_bytes(vi32 a, vi32 b, vi32 sums) { return dot_bytes(a, b, sums); }

enum { SQUARE = 4 };

/* SQUARE x SQUARE 32-bit words, moved bit for bit. */
INLINE void transpose_square(float *to, ptrdiff_t to_row, const float *from, ptrdiff_t from_row) {
    UNROLL for (int i = 0; i < SQUARE; i++)
        UNROLL for (int j = 0; j < SQUARE; j++) memcpy(to + i * to_row + j, from + j * from_row + i, 4);
}
