/* The functions of one number, for a loop that waits for each. Include it after routines.h, for the narrowest
 * instruction set that has a fused multiply-add. */

/* The primitives of float64.h that C lacks, or defines otherwise. */
INLINE double bitcast_float64(int64_t bits) { double x; memcpy(&x, &bits, sizeof x); return x; }
INLINE double cast_float64(int64_t x) { return (double)x; }

/* These choose by a branch, which a processor guesses long before the condition is computed. */
INLINE double where_float64(int condition, double yes, double no) {
    if (!condition) return no;
    __asm__ volatile("");
    return yes;
}

INLINE int64_t maximum_int64(int64_t a, int64_t b) {
    if (!UNLIKELY(a > b)) return b;
    __asm__ volatile("");
    return a;
}

/* GCC would fold this into a fused multiply-add before it, which gives a zero the other sign. */
INLINE double negative_float64(double x) {
#ifdef __x86_64__
    __asm__("" : "+x"(x));
#else
    __asm__("" : "+w"(x));
#endif
    return -x;
}

INLINE int64_t bitcast_int64(double x) {
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return UNLIKELY(x != x) ? INT64_C(0x7FF8) << 48 : bits;
}

INLINE int64_t cast_int64(double x) {
    if (UNLIKELY(!(__builtin_fabs(x) < 0x1p63))) return x > 0 ? INT64_MAX : x < 0 ? INT64_MIN : 0;
    return (int64_t)x;
}

INLINE double maximum_float64(double a, double b) {
    if (a == b) return a == 0 ? a + b : a; /* +0 is above -0. */
    return a > b || a != a ? a : b;
}

INLINE double minimum_float64(double a, double b) { return -maximum_float64(negative_float64(a), negative_float64(b)); }

#include "float64.h"

#define DEFINE_SCALAR(name)                                                                  \
    static float name##_of_float32(float x) {                                                \
        float y;                                                                             \
        if (!round_one(&x, &y, estimate_##name)) round_rest(&x, &y, 1, apply_##name);        \
        return y;                                                                            \
    }
EACH_FUNCTION(DEFINE_SCALAR)

#define LIST_SCALAR(name) {#name, name##_of_float32, name##_of_float64},
const Scalar scalar_routines[] = {EACH_FUNCTION(LIST_SCALAR){NULL, NULL, NULL}};
