/* AVX2 with FMA, and the F16C that every such processor has. portable.h documents each operation. */
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#define END_OF_TARGET _Pragma("clang attribute pop")
#else
#pragma GCC target("avx2,fma,f16c")
#define END_OF_TARGET
#endif

#define VECTOR_BYTES 32
#include "vector.h"

/* 12 accumulators, two vectors of the right operand and a broadcast fill 15 of 16 registers. */
#define MR 6
#define NR_VECTORS 2

INLINE vf32 fma_f32(vf32 a, vf32 b, vf32 c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf64 fma_f64(vf64 a, vf64 b, vf64 c) { return _mm256_fmadd_pd(a, b, c); }
INLINE vf64 multiply_add(vf64 a, vf64 b, vf64 c) { return fma_f64(a, b, c); }
INLINE vf32 sqrt_f32(vf32 x) { return _mm256_sqrt_ps(x); }
INLINE vf64 sqrt_f64(vf64 x) { return _mm256_sqrt_pd(x); }
INLINE vf32 round_f32(vf32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE vf64 round_f64(vf64 x) { return _mm256_round_pd(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE vf32 larger_f32(vf32 a, vf32 b) { return _mm256_max_ps(a, b); }
INLINE vf64 larger_f64(vf64 a, vf64 b) { return _mm256_max_pd(a, b); }
INLINE vf32 smaller_f32(vf32 a, vf32 b) { return _mm256_min_ps(a, b); }
INLINE vf64 smaller_f64(vf64 a, vf64 b) { return _mm256_min_pd(a, b); }
INLINE int any_lane(vi32 mask) { return _mm256_movemask_ps((__m256)mask) != 0; }

INLINE vf64 load_widened(const float *from) { return _mm256_cvtps_pd(_mm_loadu_ps(from)); }
INLINE vf32 narrow(vf64 low, vf64 high) { return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low)); }

#define WITH_FLOAT16
INLINE vf32 load_halves(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }
INLINE void store_halves(void *to, vf32 v) { _mm_storeu_si128(to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }

INLINE vi32 load_first(const void *from, int words) {
    vi32 mask = (vi32){0, 1, 2, 3, 4, 5, 6, 7} < words;
    return (vi32)_mm256_maskload_ps(from, (__m256i)mask);
}

/* Masked stores take dozens of cycles on AMD cores; three plain ones are cheaper. */
INLINE void store_first(void *to, vi32 v, int words) {
    float *at = to;
    __m128 part = _mm256_castps256_ps128((__m256)v);
    if (words & 4) { _mm_storeu_ps(at, part); part = _mm256_extractf128_ps((__m256)v, 1); at += 4; }
    if (words & 2) { _mm_storel_pi((__m64 *)at, part); part = _mm_movehl_ps(part, part); at += 2; }
    if (words & 1) _mm_store_ss(at, part);
}

INLINE vi32 load_bytes(const uint8_t *from) { return (vi32)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from)); }

INLINE void store_bytes(uint8_t *to, vi32 v) {
    __m256i low = (__m256i)(v & 0xFF);
    __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packus_epi16(shorts, shorts));
}

INLINE vi32 low_words(vi64 a, vi64 b) { return (vi32)_mm256_shuffle_ps((__m256)a, (__m256)b, 0x88); }

/* Plain loads and shuffles: a gather instruction is several times slower on many cores. */
INLINE void look_up(vf64 columns[4], const double (*table)[4], vi64 numbers) {
    const double *rows[LANES_F64];
    find_rows(rows, table, numbers);
    UNROLL for (int j = 0; j < 4; j += 2) {
        __m256d even = _mm256_set_m128d(_mm_loadu_pd(rows[2] + j), _mm_loadu_pd(rows[0] + j));
        __m256d odd = _mm256_set_m128d(_mm_loadu_pd(rows[3] + j), _mm_loadu_pd(rows[1] + j));
        columns[j] = _mm256_unpacklo_pd(even, odd);
        columns[j + 1] = _mm256_unpackhi_pd(even, odd);
    }
}

/* The instruction that multiplies bytes saturates, unless b's are small. Otherwise they widen first. */
INLINE vi32 dot_small_bytes(vi32 a, vi32 b, vi32 sums) {
    return sums + (vi32)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)a, (__m256i)b), _mm256_set1_epi16(1));
}

INLINE vi32 dot_bytes(vi32 a, vi32 b, vi32 sums) {
    __m256i b_even = _mm256_srai_epi16(_mm256_slli_epi16((__m256i)b, 8), 8);
    sums += (vi32)_mm256_madd_epi16((__m256i)(a & 0x00FF00FF), b_even);
    return sums + (vi32)_mm256_madd_epi16(_mm256_srli_epi16((__m256i)a, 8), _mm256_srai_epi16((__m256i)b, 8));
}

#include "avx_transpose.h"
