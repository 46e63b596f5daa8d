#include "codes.h"
#include "portable.h"

INLINE void store_saturated(char *to, const vf32 x[4], int is_signed, uint8_t flip) {
    const vf32 low = splat_f32(is_signed ? -128 : 0), high = splat_f32(is_signed ? 127 : 255);
    UNROLL for (int i = 0; i < 4; i++) {
        vf32 inside = smaller_f32(larger_f32((vf32)((vi32)x[i] & (x[i] == x[i])), low), high);
        store_bytes((uint8_t *)to + i * LANES_F32, __builtin_convertvector(inside, vi32) ^ (int32_t)flip);
    }
}

INLINE void look_up_bytes(char *to, const char *from, const uint8_t *table) {
    UNROLL for (int i = 0; i < VECTOR_BYTES; i++) to[i] = table[(uint8_t)from[i]];
}

#define ROUTINES portable_code_routines
#include "routines.h"
