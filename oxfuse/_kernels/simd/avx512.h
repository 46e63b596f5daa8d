/* AVX-512 F, DQ, BW and VL. portable.h documents each operation. */
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma"))), apply_to = function)
#define END_OF_TARGET _Pragma("clang attribute pop")
#else
#pragma GCC target("avx512f,avx512dq,avx512bw,avx512vl,fma")
#define END_OF_TARGET
#endif

#define VECTOR_BYTES 64
#include "vector.h"

/* 24 accumulators. Six rows rather than twelve keep every row pointer in a register, and keep
 * rows a power of two apart from overflowing one set of the first-level cache. */
#define MR 6
#define NR_VECTORS 4

INLINE vf32 fma_f32(vf32 a, vf32 b, vf32 c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf64 fma_f64(vf64 a, vf64 b, vf64 c) { return _mm512_fmadd_pd(a, b, c); }
INLINE vf64 multiply_add(vf64 a, vf64 b, vf64 c) { return fma_f64(a, b, c); }
INLINE vf32 sqrt_f32(vf32 x) { return _mm512_sqrt_ps(x); }
INLINE vf64 sqrt_f64(vf64 x) { return _mm512_sqrt_pd(x); }
INLINE vf32 round_f32(vf32 x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE vf64 round_f64(vf64 x) { return _mm512_roundscale_pd(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE vf32 larger_f32(vf32 a, vf32 b) { return _mm512_max_ps(a, b); }
INLINE vf64 larger_f64(vf64 a, vf64 b) { return _mm512_max_pd(a, b); }
INLINE vf32 smaller_f32(vf32 a, vf32 b) { return _mm512_min_ps(a, b); }
INLINE vf64 smaller_f64(vf64 a, vf64 b) { return _mm512_min_pd(a, b); }
INLINE int any_lane(vi32 mask) { return _mm512_movepi32_mask((__m512i)mask) != 0; }

INLINE vf64 load_widened(const float *from) { return _mm512_cvtps_pd(_mm256_loadu_ps(from)); }

INLINE vf32 narrow(vf64 low, vf64 high) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
}

#define WITH_FLOAT16
INLINE vf32 load_halves(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }
INLINE void store_halves(void *to, vf32 v) { _mm256_storeu_si256(to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }

INLINE vi32 load_first(const void *from, int words) {
    return (vi32)_mm512_maskz_loadu_epi32((1u << words) - 1, from);
}

INLINE void store_first(void *to, vi32 v, int words) {
    _mm512_mask_storeu_epi32(to, (1u << words) - 1, (__m512i)v);
}

INLINE vi32 load_bytes(const uint8_t *from) { return (vi32)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from)); }
INLINE void store_bytes(uint8_t *to, vi32 v) { _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((__m512i)v)); }

INLINE vi32 low_words(vi64 a, vi64 b) { return (vi32)_mm512_shuffle_ps((__m512)a, (__m512)b, 0x88); }

INLINE __m512d load_two_rows(const double *low, const double *high) {
    return _mm512_insertf64x4(_mm512_castpd256_pd512(_mm256_loadu_pd(low)), _mm256_loadu_pd(high), 1);
}

INLINE void look_up(vf64 columns[4], const double (*table)[4], vi64 numbers) {
    const double *rows[LANES_F64];
    find_rows(rows, table, numbers);
    __m512d a = load_two_rows(rows[0], rows[2]), b = load_two_rows(rows[1], rows[3]);
    __m512d c = load_two_rows(rows[4], rows[6]), d = load_two_rows(rows[5], rows[7]);
    /* The 128-bit quarters of each of these alternate between columns j and j + 2. */
    __m512d front[2] = {_mm512_unpacklo_pd(a, b), _mm512_unpackhi_pd(a, b)};
    __m512d back[2] = {_mm512_unpacklo_pd(c, d), _mm512_unpackhi_pd(c, d)};
    UNROLL for (int j = 0; j < 2; j++) {
        columns[j] = _mm512_shuffle_f64x2(front[j], back[j], 0x88);
        columns[j + 2] = _mm512_shuffle_f64x2(front[j], back[j], 0xDD);
    }
}

#ifdef WITH_VNNI
/* As assembly, it needs no target of its own, and GCC does not copy the accumulator around it. */
INLINE vi32 dot_bytes(vi32 a, vi32 b, vi32 sums) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

INLINE vi32 dot_small_bytes(vi32 a, vi32 b, vi32 sums) { return dot_bytes(a, b, sums); }
#else
/* The instruction that multiplies bytes saturates, unless b's are small. Otherwise they widen first. */
INLINE vi32 dot_small_bytes(vi32 a, vi32 b, vi32 sums) {
    return sums + (vi32)_mm512_madd_epi16(_mm512_maddubs_epi16((__m512i)a, (__m512i)b), _mm512_set1_epi16(1));
}

INLINE vi32 dot_bytes(vi32 a, vi32 b, vi32 sums) {
    __m512i b_even = _mm512_srai_epi16(_mm512_slli_epi16((__m512i)b, 8), 8);
    sums += (vi32)_mm512_madd_epi16((__m512i)(a & 0x00FF00FF), b_even);
    return sums + (vi32)_mm512_madd_epi16(_mm512_srli_epi16((__m512i)a, 8), _mm512_srai_epi16((__m512i)b, 8));
}
#endif

#include "avx_transpose.h"
