#include "codes.h"

#ifdef __x86_64__
#include "avx512.h"

/* What does not fit int32 converts to its lowest value, which is right for all that is left after the minimum
 * but a signed NaN. Packing saturates, within each 128 bits. */
INLINE vi32 saturated(const vf32 x[4], int is_signed) {
    __m512i words[4];
    UNROLL for (int i = 0; i < 4; i++) {
        const __mmask16 kept = is_signed ? _mm512_cmp_ps_mask(x[i], x[i], _CMP_ORD_Q) : 0xFFFF;
        words[i] = _mm512_maskz_cvttps_epi32(kept, smaller_f32(splat_f32(255), x[i]));
    }
    const __m512i low = _mm512_packs_epi32(words[0], words[1]), high = _mm512_packs_epi32(words[2], words[3]);
    const __m512i bytes = is_signed ? _mm512_packs_epi16(low, high) : _mm512_packus_epi16(low, high);
    const vi32 order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (vi32)_mm512_permutexvar_epi32((__m512i)order, bytes);
}

/* The pair of entries around each index of a 16-bit lane's lower byte, shifted so that its own is the lower. */
INLINE __m512i look_up_lower(__m512i x, const uint8_t *table) {
    const __m512i pair = _mm512_srli_epi16(x, 1);
    const __m512i low = _mm512_permutex2var_epi16(_mm512_loadu_si512(table), pair, _mm512_loadu_si512(table + 64));
    const __m512i high = _mm512_permutex2var_epi16(_mm512_loadu_si512(table + 128), pair, _mm512_loadu_si512(table + 192));
    const __m512i both = _mm512_mask_blend_epi16(_mm512_test_epi16_mask(x, _mm512_set1_epi16(128)), low, high);
    return _mm512_mask_srli_epi16(both, _mm512_test_epi16_mask(x, _mm512_set1_epi16(1)), both, 8);
}

INLINE vi32 looked_up(vi32 codes, const uint8_t *table) {
    const __m512i x = (__m512i)codes;
    const __m512i even = look_up_lower(x, table), odd = look_up_lower(_mm512_srli_epi16(x, 8), table);
    return (vi32)_mm512_mask_blend_epi8(0xAAAAAAAAAAAAAAAA, even, _mm512_slli_epi16(odd, 8));
}

#define WITH_BYTE_MASKS
INLINE vi32 load_part(const char *from, int count) { return (vi32)_mm512_maskz_loadu_epi8((1ull << count) - 1, from); }
INLINE void store_part(char *to, vi32 v, int count) { _mm512_mask_storeu_epi8(to, (1ull << count) - 1, (__m512i)v); }

#define ROUTINES avx512_code_routines
#include "routines.h"

END_OF_TARGET
#else
const NamedCodeRoutine avx512_code_routines[] = {{NULL, NULL}};
#endif
