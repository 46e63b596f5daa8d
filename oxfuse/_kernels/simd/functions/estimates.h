/* Float64 estimates of the functions of a float32, special values included.
 *
 * coefficients.h gives the error of each polynomial. No formula here multiplies that by more than
 * two, and rounding adds less than 2^-44 whether or not multiply_add fuses, so every estimate is
 * good to ESTIMATE_BITS. */
#include "coefficients.h"

#define INFINITE __builtin_inf()

/* Adding this rounds to an integer, and leaves that integer in the low bits of the sum. */
#define ROUNDER 0x1.8p52

#define POLYNOMIAL(coefficients, x) polynomial(coefficients, sizeof coefficients / sizeof(double), x)

INLINE vf64 polynomial(const double *coefficients, int count, vf64 x) {
    vf64 sum = splat_f64(coefficients[count - 1]);
    UNROLL for (int i = count - 2; i >= 0; i--) sum = multiply_add(sum, x, splat_f64(coefficients[i]));
    return sum;
}

INLINE vf64 magnitude(vf64 x) { return (vf64)((vi64)x & INT64_MAX); }
INLINE vf64 with_sign_of(vf64 x, vf64 y) { return (vf64)(((vi64)x & INT64_MIN) | (vi64)y); }
INLINE vf64 replace(vi64 mask, double yes, vf64 no) { return select_f64(mask, splat_f64(yes), no); }

/* These keep NaN. */
INLINE vf64 at_most(double limit, vf64 x) { return smaller_f64(splat_f64(limit), x); }
INLINE vf64 at_least(double limit, vf64 x) { return larger_f64(splat_f64(limit), x); }

/* Exponentials. Each clamps its argument where the rounded result has stopped changing. */

/* e^x = 2^k * 2^r with |r| <= 1/2. Returns r, and k in the place of a float64's exponent. */
INLINE vf64 split_exponent(vf64 x, vi64 *k) {
    vf64 rounded = multiply_add(x, splat_f64(LOG2_E), splat_f64(ROUNDER));
    *k = (vi64)rounded << 52;
    return multiply_add(x, splat_f64(LOG2_E), ROUNDER - rounded);
}

INLINE vf64 exponential(vf64 x) {
    vi64 k;
    vf64 r = split_exponent(x, &k);
    return (vf64)((vi64)POLYNOMIAL(EXP2, r) + k);
}

INLINE vf64 exponential_minus_one(vf64 x) {
    vi64 k;
    vf64 r = split_exponent(x, &k), scale = (vf64)((vi64)splat_f64(1) + k);
    return multiply_add(scale * r, POLYNOMIAL(EXP2M1, r), scale - 1);
}

/* A masked input gives an exact zero, since narrowing a tiny number is slow on some cores. */
INLINE vf64 estimate_exp(vf64 x) { return (vf64)((vi64)exponential(at_most(90, x)) & ~(vi64)(x < -104)); }

INLINE vf64 estimate_expm1(vf64 x) { return with_sign_of(x, exponential_minus_one(at_least(-20, at_most(90, x)))); }

INLINE vf64 estimate_sinh(vf64 x) {
    vf64 e = exponential_minus_one(at_most(90, magnitude(x)));
    return with_sign_of(x, (e + e / (e + 1)) * 0.5);
}

INLINE vf64 estimate_cosh(vf64 x) {
    vf64 e = exponential(at_most(90, magnitude(x)));
    return (e + 1 / e) * 0.5;
}

INLINE vf64 estimate_tanh(vf64 x) {
    vf64 e = exponential_minus_one(at_most(20, magnitude(x + x)));
    return with_sign_of(x, e / (e + 2));
}

/* Logarithms. */

/* log2(offset + u) for an offset of 0 or 1, with no loss where u is small. With 2^k the power
 * nearest to the sum w, it is k + 2 atanh(s) / ln 2 where s = (w - 2^k) / (w + 2^k). */
INLINE vf64 binary_logarithm(int offset, vf64 u) {
    vf64 w = offset ? u + 1 : u;
    vu64 exponent = ((vu64)w + ((vu64)splat_f64(1) - (vu64)splat_f64(SQRT_HALF))) >> 52;
    vf64 power = (vf64)(exponent << 52), k = (vf64)(exponent | (vu64)splat_f64(ROUNDER)) - (ROUNDER + 1023);
    vf64 s = (u - (offset ? power - 1 : power)) / (w + power);
    vf64 ordinary = multiply_add(s, POLYNOMIAL(LOG2, s * s), k);
    vf64 special = replace((vi64)(w == 0), -INFINITE, (vf64)((vi64)w | (vi64)(w < 0)));
    return select_f64((vi64)(w > 0) & (vi64)(w < INFINITE), ordinary, special);
}

INLINE vf64 estimate_log2(vf64 x) { return binary_logarithm(0, x); }
INLINE vf64 estimate_log(vf64 x) { return binary_logarithm(0, x) * LN_2[0]; }
INLINE vf64 estimate_log1p(vf64 x) { return with_sign_of(x, binary_logarithm(1, x) * LN_2[0]); }

INLINE vf64 estimate_asinh(vf64 x) {
    vf64 square = at_most(0x1p256, x * x); /* or infinity would be divided by infinity */
    vf64 u = magnitude(x) + square / (sqrt_f64(square + 1) + 1);
    return with_sign_of(x, binary_logarithm(1, u) * LN_2[0]);
}

/* The clamp sends every x below 1 to the root of a negative number. */
INLINE vf64 estimate_acosh(vf64 x) {
    vf64 t = at_least(0, x) - 1;
    return binary_logarithm(1, t + sqrt_f64(t * (t + 2))) * LN_2[0];
}

INLINE vf64 estimate_atanh(vf64 x) {
    vf64 a = magnitude(x);
    return with_sign_of(x, binary_logarithm(1, (a + a) / (1 - a)) * (LN_2[0] / 2));
}

/* Sine, cosine and tangent. */

/* sin(x + phase * pi) for a phase of 0 or 1/2. The row of INVERSE_PI for x's exponent leaves out the
 * bits that would only add whole turns, and its leading pieces give exact products, so the distance
 * to the nearest half turn is accurate however large x is. */
INLINE vf64 sine(vf64 x, double phase) {
    vf64 pieces[4];
#ifdef VECTOR_BYTES /* Below 2^25 no row leaves out a bit, and a processor need not wait for the look-up. */
    if (!UNLIKELY(any_lane((vi32)(magnitude(x) >= 0x1p25))))
        UNROLL for (int i = 0; i < 4; i++) pieces[i] = splat_f64(INVERSE_PI[0][i]);
    else
#endif
    look_up(pieces, INVERSE_PI, (vi64)((vu64)at_least(1, smaller_f64(magnitude(x), splat_f64(0x1p127))) >> 55) - 127);
    vf64 leading = x * pieces[0];
    vf64 rounded = multiply_add(x, pieces[1], leading) + phase + ROUNDER;
    vf64 r = leading - (rounded - ROUNDER - phase);
    UNROLL for (int i = 1; i < 4; i++) r = multiply_add(x, pieces[i], r);
    return (vf64)((vi64)(r * POLYNOMIAL(SIN_PI, r * r)) ^ ((vi64)rounded << 63));
}

INLINE vf64 estimate_sin(vf64 x) { return sine(x, 0); }
INLINE vf64 estimate_cos(vf64 x) { return sine(x, 0.5); }
INLINE vf64 estimate_tan(vf64 x) { return sine(x, 0) / sine(x, 0.5); }

/* Their inverses. */

/* The angle of a point in the first quadrant, measured from the nearest multiple of pi / 4. */
INLINE vf64 angle(vf64 y, vf64 x) {
    vi64 flat = (vi64)(y < x * TAN_PI_8), steep = (vi64)(x < y * TAN_PI_8);
    vf64 t = select_f64(flat, y, select_f64(steep, -x, y - x)) / select_f64(flat, x, select_f64(steep, y, y + x));
    vf64 nearest = replace(flat, 0, replace(steep, PI[0] / 2, splat_f64(PI[0] / 4)));
    return multiply_add(t, POLYNOMIAL(ATAN, t * t), nearest);
}

/* The square of a float32 is exact, so 1 - x * x loses nothing. */
INLINE vf64 estimate_asin(vf64 x) { return with_sign_of(x, angle(magnitude(x), sqrt_f64(1 - x * x))); }
INLINE vf64 estimate_atan(vf64 x) { return with_sign_of(x, angle(magnitude(x), splat_f64(1))); }

INLINE vf64 estimate_acos(vf64 x) {
    vf64 acute = angle(sqrt_f64(1 - x * x), magnitude(x));
    return select_f64((vi64)(x < 0), PI[0] - acute, acute);
}

/* The error function: x times the cubic in |x| for the nearest multiple of 1 / ERF_STEPS. A widened
 * NaN has zeros in its low bits, so it picks the first row. */
INLINE vf64 estimate_erf(vf64 x) {
    x = at_least(-ERF_LIMIT, at_most(ERF_LIMIT, x));
    vf64 a = magnitude(x), c[4];
    look_up(c, ERF_CUBICS, (vi64)(a + ROUNDER / ERF_STEPS));
    return x * multiply_add(multiply_add(multiply_add(c[3], a, c[2]), a, c[1]), a, c[0]);
}
