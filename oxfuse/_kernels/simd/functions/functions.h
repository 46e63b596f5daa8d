/* The correctly rounded functions of rule 6.
 *
 * Each is a vectorised float64 estimate (estimates.h) that is rounded to float32 (routines.h). Where
 * the estimate lies so near the midpoint of two floats that its error could decide the rounding,
 * about once in 8,000 inputs, a scalar routine finds which side the true value is on (sides.c). */
#ifndef OXFUSE_FUNCTIONS_H
#define OXFUSE_FUNCTIONS_H

#include <stddef.h>

#define EACH_FUNCTION(X) \
    X(exp) X(expm1) X(log) X(log1p) X(log2) X(sin) X(cos) X(tan) X(asin) \
    X(acos) X(atan) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh) X(erf)

/* Every estimate's relative error is below 2^-ESTIMATE_BITS. */
enum { ESTIMATE_BITS = 38 };

/* An instruction set's routines. The first with a name counts, and a null name ends the list. */
typedef struct {
    const char *name;
    void (*apply)(const float *x, float *y, ptrdiff_t count);
} Routine;

extern const Routine portable_routines[], avx2_routines[], avx512_routines[], neon_routines[];

/* A function of one number, by rules 6 and 7. It needs AVX2 or NEON. A null name ends the list. */
typedef struct {
    const char *name;
    float (*of_float32)(float x);
    double (*of_float64)(double x);
} Scalar;

extern const Scalar scalar_routines[];

/* Rule 8's powers of float32s that are not negative, for exponents `step` apart. Returns 0 if any is in doubt.
 * `powers` is written up to the next multiple of 64. */
typedef int (*Powers)(const float *x, const double *y, ptrdiff_t step, float *powers, ptrdiff_t count);

extern const Powers portable_powers, avx2_powers, avx512_powers, neon_powers;

/* A number with the sign of f(x) - midpoint, given a midpoint close to f(x). */
typedef double Side(double x, double midpoint);

#define DECLARE_SIDE(name) Side side_of_##name;
EACH_FUNCTION(DECLARE_SIDE)

/* y = f(x), correctly rounded, from estimates of it. x may equal y. */
void settle(const float *x, const double *estimates, float *y, int count, Side *side);

#endif
