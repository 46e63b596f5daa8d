#include "codes.h"

#ifdef __aarch64__
#include "neon.h"

/* NEON converts as rule 11 does. */
INLINE void store_saturated(char *to, const vf32 x[4], int is_signed, uint8_t flip) {
    const int16x8_t low = vqmovn_high_s32(vqmovn_s32(vcvtq_s32_f32(x[0])), vcvtq_s32_f32(x[1]));
    const int16x8_t high = vqmovn_high_s32(vqmovn_s32(vcvtq_s32_f32(x[2])), vcvtq_s32_f32(x[3]));
    const uint8x16_t bytes =
        is_signed ? (uint8x16_t)vqmovn_high_s16(vqmovn_s16(low), high) : vqmovun_high_s16(vqmovun_s16(low), high);
    vst1q_u8((uint8_t *)to, bytes ^ vdupq_n_u8(flip));
}

/* Sixty-four entries at a time. An index beyond them leaves its lane as it is. */
INLINE void look_up_bytes(char *to, const char *from, const uint8_t *table) {
    uint8x16_t x = vld1q_u8((const uint8_t *)from), found = vdupq_n_u8(0);
    UNROLL for (int i = 0; i < 256; i += 64) found = vqtbx4q_u8(found, vld1q_u8_x4(table + i), x - vdupq_n_u8(i));
    vst1q_u8((uint8_t *)to, found);
}

#define ROUTINES neon_code_routines
#include "routines.h"

END_OF_TARGET
#else
const NamedCodeRoutine neon_code_routines[] = {{NULL, NULL}};
#endif
