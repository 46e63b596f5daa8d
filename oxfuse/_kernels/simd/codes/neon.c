#include "codes.h"

#ifdef __aarch64__
#include "neon.h"

/* NEON converts as rule 11 does. */
INLINE vi32 saturated(const vf32 x[4], int is_signed) {
    const int16x8_t low = vqmovn_high_s32(vqmovn_s32(vcvtq_s32_f32(x[0])), vcvtq_s32_f32(x[1]));
    const int16x8_t high = vqmovn_high_s32(vqmovn_s32(vcvtq_s32_f32(x[2])), vcvtq_s32_f32(x[3]));
    return is_signed ? (vi32)vqmovn_high_s16(vqmovn_s16(low), high) : (vi32)vqmovun_high_s16(vqmovun_s16(low), high);
}

/* Sixty-four entries at a time. An index beyond them leaves its lane as it is. */
INLINE vi32 looked_up(vi32 codes, const uint8_t *table) {
    uint8x16_t x = (uint8x16_t)codes, found = vdupq_n_u8(0);
    UNROLL for (int i = 0; i < 256; i += 64) found = vqtbx4q_u8(found, vld1q_u8_x4(table + i), x - vdupq_n_u8(i));
    return (vi32)found;
}

#define ROUTINES neon_code_routines
#include "routines.h"

END_OF_TARGET
#else
const NamedCodeRoutine neon_code_routines[] = {{NULL, NULL}};
#endif
