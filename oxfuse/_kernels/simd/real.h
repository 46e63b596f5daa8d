/* One set of names for float32 and float64. Include it after an instruction set's header, with
 * REAL_BITS defined. */
#ifndef OXFUSE_REAL_H
#define OXFUSE_REAL_H

#if REAL_BITS == 32
typedef float real;
typedef int32_t word;
typedef vf32 vreal;
typedef vi32 vword;

INLINE vreal fused(vreal a, vreal b, vreal c) { return fma_f32(a, b, c); }
INLINE vreal square_root(vreal x) { return sqrt_f32(x); }
INLINE vreal nearest(vreal x) { return round_f32(x); }
INLINE vreal larger(vreal a, vreal b) { return larger_f32(a, b); }
INLINE vreal smaller(vreal a, vreal b) { return smaller_f32(a, b); }
INLINE vf64 load_doubles(const real *from) { return load_widened(from); }
INLINE vword load_mask(const uint8_t *from) { return load_bytes(from) != 0; }
INLINE void store_mask(uint8_t *to, vword mask) { store_bytes(to, mask & 1); }
#else
typedef double real;
typedef int64_t word;
typedef vf64 vreal;
typedef vi64 vword;

INLINE vreal fused(vreal a, vreal b, vreal c) { return fma_f64(a, b, c); }
INLINE vreal square_root(vreal x) { return sqrt_f64(x); }
INLINE vreal nearest(vreal x) { return round_f64(x); }
INLINE vreal larger(vreal a, vreal b) { return larger_f64(a, b); }
INLINE vreal smaller(vreal a, vreal b) { return smaller_f64(a, b); }
INLINE vf64 load_doubles(const real *from) { return load_f64(from); }

INLINE vword load_mask(const uint8_t *from) {
    uint64_t flags = 0;
    memcpy(&flags, from, LANES_F64);
    vu64 own_byte;
    UNROLL for (int i = 0; i < LANES_F64; i++) own_byte[i] = UINT64_C(0xFF) << 8 * i;
    return (vword)((flags & own_byte) != 0);
}

INLINE void store_mask(uint8_t *to, vword mask) {
    vi32 words;
    uint8_t flags[LANES_F32];
    UNROLL for (int i = 0; i < LANES_F32; i++) words[i] = ((vi32)mask)[2 * i % LANES_F32];
    store_bytes(flags, words & 1);
    memcpy(to, flags, LANES_F64);
}
#endif

enum { SIZE = sizeof(real), LANES = VECTOR_BYTES / SIZE };

/* These touch `count` elements, which is at most LANES. Other lanes load as +0. */
INLINE vreal load(const void *from, int count) {
    if (count < LANES) return (vreal)load_first(from, count * (SIZE / 4));
    return (vreal)load_f32(from);
}

INLINE void store(void *to, vreal v, int count) {
    if (count < LANES) store_first(to, (vi32)v, count * (SIZE / 4));
    else store_f32(to, (vf32)v);
}

/* As integers, because `where` and copies move any bits, signalling NaNs among them. */
INLINE vreal load_splat(const void *from) {
    word bits;
    memcpy(&bits, from, SIZE);
    return (vreal)(bits + (vword){0});
}

INLINE vreal splat(real x) { return load_splat(&x); }
INLINE vreal choose(vword mask, vreal yes, vreal no) { return (vreal)((mask & (vword)yes) | (~mask & (vword)no)); }

#ifdef NATIVE_MINIMUM
INLINE vreal minimum(vreal a, vreal b) { return NATIVE_MINIMUM(a, b); }
INLINE vreal maximum(vreal a, vreal b) { return NATIVE_MAXIMUM(a, b); }
#else
/* The two orders of the operands disagree only on NaNs and on zeros of either sign, and merging
 * their bits gives the NaN or -0, as rule 9 asks. */
INLINE vreal minimum(vreal a, vreal b) { return (vreal)((vword)smaller(a, b) | (vword)smaller(b, a)); }

/* Likewise, but subtracting the disagreement turns a merged -0 into +0. */
INLINE vreal maximum(vreal a, vreal b) {
    vword one = (vword)larger(a, b), other = (vword)larger(b, a);
    return (vreal)(one | other) - (vreal)(one ^ other);
}
#endif

#endif
