/* Vector types and the operations that read the same on every instruction set.
 *
 * An instruction set's header defines VECTOR_BYTES, includes this file, and adds what needs
 * intrinsics. The operators + - * / and comparisons are the compiler's vector extensions; a
 * comparison gives all ones or zero in each lane. */
#ifndef OXFUSE_VECTOR_H
#define OXFUSE_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* For a loop whose count is a constant once it is inlined. Given a number, Clang would unroll before
 * inlining, and a tile would stay in memory. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNROLL /* Unrolled tiles would take many minutes to instrument. */
#elif defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

typedef float vf32 __attribute__((vector_size(VECTOR_BYTES)));
typedef double vf64 __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vi32 __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t vi64 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vu64 __attribute__((vector_size(VECTOR_BYTES)));

enum { LANES_F32 = VECTOR_BYTES / 4, LANES_F64 = VECTOR_BYTES / 8 };

INLINE vf32 load_f32(const float *from) { vf32 v; memcpy(&v, from, sizeof v); return v; }
INLINE vf64 load_f64(const double *from) { vf64 v; memcpy(&v, from, sizeof v); return v; }
INLINE void store_f32(float *to, vf32 v) { memcpy(to, &v, sizeof v); }
INLINE void store_f64(double *to, vf64 v) { memcpy(to, &v, sizeof v); }

/* Subtracting +0 changes no value, not even -0, so this compiles to a bare broadcast. */
INLINE vf32 splat_f32(float x) { return x - (vf32){0}; }
INLINE vf64 splat_f64(double x) { return x - (vf64){0}; }

INLINE vf32 select_f32(vi32 mask, vf32 yes, vf32 no) { return (vf32)((mask & (vi32)yes) | (~mask & (vi32)no)); }
INLINE vf64 select_f64(vi64 mask, vf64 yes, vf64 no) { return (vf64)((mask & (vi64)yes) | (~mask & (vi64)no)); }

/* Where each lane's row of four doubles starts. The low 11 bits of a lane number its row. Going
 * through memory leaves the vector units free, which extracting the lanes would not. */
INLINE void find_rows(const double *rows[LANES_F64], const double (*table)[4], vi64 numbers) {
    union { vi64 vector; uint16_t offsets[LANES_F64][4]; } lanes = {numbers << 5};
    __asm__("" : "+m"(lanes));
    UNROLL for (int i = 0; i < LANES_F64; i++) rows[i] = (const double *)((const char *)table + lanes.offsets[i][0]);
}

#endif
