#include "codes.h"

#ifdef __x86_64__
#include "avx2.h"

/* As in avx512.c. */
INLINE vi32 saturated(const vf32 x[4], int is_signed) {
    __m256i words[4];
    UNROLL for (int i = 0; i < 4; i++) {
        const vf32 kept = is_signed ? (vf32)((vi32)x[i] & (x[i] == x[i])) : x[i];
        words[i] = _mm256_cvttps_epi32(smaller_f32(splat_f32(255), kept));
    }
    const __m256i low = _mm256_packs_epi32(words[0], words[1]), high = _mm256_packs_epi32(words[2], words[3]);
    const __m256i bytes = is_signed ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high);
    const vi32 order = {0, 4, 1, 5, 2, 6, 3, 7};
    return (vi32)_mm256_permutevar8x32_epi32(bytes, (__m256i)order);
}

/* Sixteen entries at a time. A shuffle gives 0 for an index from 128 on, as all others become. */
INLINE vi32 looked_up(vi32 codes, const uint8_t *table) {
    __m256i x = (__m256i)codes, found = _mm256_setzero_si256();
    UNROLL for (int i = 0; i < 256; i += 16) {
        const __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(table + i)));
        found |= _mm256_shuffle_epi8(entries, _mm256_adds_epu8(x, _mm256_set1_epi8(128 - 16)));
        x = _mm256_sub_epi8(x, _mm256_set1_epi8(16));
    }
    return (vi32)found;
}

#define ROUTINES avx2_code_routines
#include "routines.h"

END_OF_TARGET
#else
const NamedCodeRoutine avx2_code_routines[] = {{NULL, NULL}};
#endif
