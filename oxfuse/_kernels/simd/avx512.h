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
#define TILE_ROWS 6
#define TILE_VECTORS 4

INLINE vf32 fma_f32(vf32 a, vf32 b, vf32 c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf64 fma_f64(vf64 a, vf64 b, vf64 c) { return _mm512_fmadd_pd(a, b, c); }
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

INLINE vi32 load_first(const void *from, int words) {
    return (vi32)_mm512_maskz_loadu_epi32((1u << words) - 1, from);
}

INLINE void store_first(void *to, vi32 v, int words) {
    _mm512_mask_storeu_epi32(to, (1u << words) - 1, (__m512i)v);
}

INLINE vi32 load_flags(const uint8_t *from) {
    return (vi32)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from)) != 0;
}

INLINE void store_flags(uint8_t *to, vi32 mask) {
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((__m512i)(mask & 1)));
}

#include "avx_transpose.h"
