/* NEON, as every AArch64 processor has it. portable.h documents each operation. */
#include <arm_neon.h>

/* GCC's first scheduling pass hoists a tile's loads until its accumulators spill, and coalescing its
 * variables leaves copies in the loop. Before version 12, this pragma forgets the options of the
 * command line, so it repeats the one that bits depend on. */
#if defined(FULL_REGISTERS) && !defined(__clang__)
#pragma GCC optimize("no-schedule-insns", "no-tree-coalesce-vars", "fp-contract=off")
#endif

#ifndef WITH_I8MM
#define END_OF_TARGET
#elif defined(__clang__)
#pragma clang attribute push(__attribute__((target("i8mm"))), apply_to = function)
#define END_OF_TARGET _Pragma("clang attribute pop")
#else
#pragma GCC target("arch=armv8.2-a+i8mm")
#define END_OF_TARGET
#endif

#define VECTOR_BYTES 16
#include "vector.h"

/* 24 accumulators, four vectors of the right operand and one element of the left fill 29 of 32 registers. */
#define MR 6
#define NR_VECTORS 4

INLINE vf32 fma_f32(vf32 a, vf32 b, vf32 c) { return vfmaq_f32(c, a, b); }
INLINE vf64 fma_f64(vf64 a, vf64 b, vf64 c) { return vfmaq_f64(c, a, b); }
INLINE vf64 multiply_add(vf64 a, vf64 b, vf64 c) { return fma_f64(a, b, c); }
INLINE vf32 sqrt_f32(vf32 x) { return vsqrtq_f32(x); }
INLINE vf64 sqrt_f64(vf64 x) { return vsqrtq_f64(x); }
INLINE vf32 round_f32(vf32 x) { return vrndnq_f32(x); }
INLINE vf64 round_f64(vf64 x) { return vrndnq_f64(x); }

/* NEON's own maximum and minimum are those of rule 9, so real.h need not make them from the four below. */
#define NATIVE_MAXIMUM(a, b) _Generic((a), vf32: vmaxq_f32, vf64: vmaxq_f64)(a, b)
#define NATIVE_MINIMUM(a, b) _Generic((a), vf32: vminq_f32, vf64: vminq_f64)(a, b)

INLINE vf32 larger_f32(vf32 a, vf32 b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
INLINE vf64 larger_f64(vf64 a, vf64 b) { return vbslq_f64(vcgtq_f64(a, b), a, b); }
INLINE vf32 smaller_f32(vf32 a, vf32 b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
INLINE vf64 smaller_f64(vf64 a, vf64 b) { return vbslq_f64(vcltq_f64(a, b), a, b); }
INLINE int any_lane(vi32 mask) { return vmaxvq_u32((uint32x4_t)mask) != 0; }

INLINE vf64 load_widened(const float *from) { return vcvt_f64_f32(vld1_f32(from)); }
INLINE vf32 narrow(vf64 low, vf64 high) { return vcvt_high_f32_f64(vcvt_f32_f64(low), high); }

#define WITH_FLOAT16
INLINE vf32 load_halves(const void *from) { float16x4_t v; memcpy(&v, from, sizeof v); return vcvt_f32_f16(v); }
INLINE void store_halves(void *to, vf32 v) { float16x4_t halves = vcvt_f16_f32(v); memcpy(to, &halves, sizeof halves); }

INLINE vi32 load_first(const void *from, int words) {
    vi32 v = {0};
    UNROLL for (int i = 0; i < 3; i++) {
        int32_t word = 0;
        if (i < words) memcpy(&word, (const int32_t *)from + i, 4);
        v[i] = word;
    }
    return v;
}

INLINE void store_first(void *to, vi32 v, int words) {
    UNROLL for (int i = 0; i < 3; i++) {
        int32_t word = v[i];
        if (i < words) memcpy((int32_t *)to + i, &word, 4);
    }
}

INLINE vi32 load_bytes(const uint8_t *from) {
    uint32_t bytes;
    memcpy(&bytes, from, 4);
    return (vi32)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes))));
}

INLINE void store_bytes(uint8_t *to, vi32 v) {
    uint16x4_t shorts = vmovn_u32((uint32x4_t)v);
    uint8x8_t bytes = vmovn_u16(vcombine_u16(shorts, shorts));
    memcpy(to, &bytes, 4);
}

INLINE vi32 low_words(vi64 a, vi64 b) { return (vi32)vuzp1q_s32((int32x4_t)a, (int32x4_t)b); }

INLINE void look_up(vf64 columns[4], const double (*table)[4], vi64 numbers) {
    const double *rows[LANES_F64];
    find_rows(rows, table, numbers);
    UNROLL for (int j = 0; j < 4; j += 2) {
        float64x2_t first = vld1q_f64(rows[0] + j), second = vld1q_f64(rows[1] + j);
        columns[j] = vzip1q_f64(first, second);
        columns[j + 1] = vzip2q_f64(first, second);
    }
}

enum { SQUARE = 4 };

INLINE void transpose_square(float *to, ptrdiff_t to_row, const float *from, ptrdiff_t from_row) {
    float32x4_t r[4];
    UNROLL for (int i = 0; i < 4; i++) r[i] = vld1q_f32(from + i * from_row);
    float32x4x2_t even = vzipq_f32(r[0], r[2]), odd = vzipq_f32(r[1], r[3]);
    UNROLL for (int i = 0; i < 2; i++) {
        vst1q_f32(to + 2 * i * to_row, vzip1q_f32(even.val[i], odd.val[i]));
        vst1q_f32(to + (2 * i + 1) * to_row, vzip2q_f32(even.val[i], odd.val[i]));
    }
}

#ifdef WITH_I8MM
/* Clang before 16 hides the intrinsic from all but a whole file's target. `volatile` keeps it from spilling. */
INLINE vi32 dot_bytes(vi32 a, vi32 b, vi32 sums) {
    __asm__ volatile("sudot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(b), "w"(((vf32)a)[0]));
    return sums;
}

INLINE vi32 dot_small_bytes(vi32 a, vi32 b, vi32 sums) { return dot_bytes(a, b, sums); }
#else
/* The first or the second byte of each 16-bit lane, widened. A product of two of these fits the lane. */
INLINE int16x8_t even_unsigned(vi32 x) { return (int16x8_t)x & 0xFF; }
INLINE int16x8_t odd_unsigned(vi32 x) { return (int16x8_t)vshrq_n_u16((uint16x8_t)x, 8); }
INLINE int16x8_t even_signed(vi32 x) { return vshrq_n_s16(vshlq_n_s16((int16x8_t)x, 8), 8); }
INLINE int16x8_t odd_signed(vi32 x) { return vshrq_n_s16((int16x8_t)x, 8); }

INLINE vi32 dot_bytes(vi32 a, vi32 b, vi32 sums) {
    return vpadalq_s16(vpadalq_s16(sums, even_unsigned(a) * even_signed(b)), odd_unsigned(a) * odd_signed(b));
}

/* With small bytes, so does the sum of two products. */
INLINE vi32 dot_small_bytes(vi32 a, vi32 b, vi32 sums) {
    return vpadalq_s16(sums, even_unsigned(a) * even_signed(b) + odd_unsigned(a) * odd_signed(b));
}
#endif
