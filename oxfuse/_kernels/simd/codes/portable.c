#include "codes.h"
#include "portable.h"

INLINE vi32 saturated(const vf32 x[4], int is_signed) {
    const vf32 low = splat_f32(is_signed ? -128 : 0), high = splat_f32(is_signed ? 127 : 255);
    vi32 bytes;
    UNROLL for (int i = 0; i < 4; i++) {
        vf32 inside = smaller_f32(larger_f32((vf32)((vi32)x[i] & (x[i] == x[i])), low), high);
        store_bytes((uint8_t *)&bytes + i * LANES_F32, __builtin_convertvector(inside, vi32));
    }
    return bytes;
}

INLINE vi32 looked_up(vi32 codes, const uint8_t *table) {
    uint8_t *bytes = (uint8_t *)&codes;
    UNROLL for (int i = 0; i < VECTOR_BYTES; i++) bytes[i] = table[bytes[i]];
    return codes;
}

#define ROUTINES portable_code_routines
#include "routines.h"
