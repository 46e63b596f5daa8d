/* Which side of a midpoint a function's true value is on, in double-double arithmetic.
 *
 * Three series serve all eighteen functions, because an inverse function is above the midpoint
 * exactly when x is above the forward function of the midpoint. Each comparison is good to about 75
 * bits of the result or more, which the sweep of every float32 shows to be enough. */
#include "coefficients.h"
#include "functions.h"

#include <stdint.h>
#include <string.h>

/* The number high + low. The parts are never rebalanced, which keeps the chain of dependent
 * operations in a series as short as in plain float64. */
typedef struct { double high, low; } Pair;

/* NVRTC compiles this file as C++, which has no compound literals. */
static inline Pair from_parts(double high, double low) {
    Pair result = {high, low};
    return result;
}

static inline Pair pair(double x) { return from_parts(x, 0); }
static inline Pair constant(const double parts[2]) { return from_parts(parts[0], parts[1]); }
static inline Pair scaled(Pair a, double power_of_two) { return from_parts(a.high * power_of_two, a.low * power_of_two); }
static inline double value(Pair a) { return a.high + a.low; }
static inline double nearest_integer(double x) { return x + 0x1.8p52 - 0x1.8p52; }

static inline Pair add(Pair a, Pair b) {
    double sum = a.high + b.high, b_part = sum - a.high;
    return from_parts(sum, (a.high - (sum - b_part)) + (b.high - b_part) + b.low + a.low);
}

/* Two parts of 26 bits, whose products are exact without a fused multiply-add. */
static inline Pair halves(double x) {
    double spread = x * (0x1p27 + 1), high = spread - (spread - x);
    return from_parts(high, x - high);
}

static inline Pair multiply(Pair a, Pair b) {
    Pair u = halves(a.high), v = halves(b.high);
    double product = a.high * b.high;
    double error = u.high * v.high - product + u.high * v.low + u.low * v.high + u.low * v.low;
    return from_parts(product, error + a.high * b.low + a.low * value(b));
}

static double difference(Pair a, Pair b) { return value(add(a, scaled(b, -1))); }

/* The sum of terms[i * step] * x^i for i below count. */
static Pair series(const double (*terms)[2], int step, int count, Pair x) {
    Pair sum = pair(0);
    x = add(pair(x.high), pair(x.low)); /* after a cancellation the low part may be the larger */
    while (count--) sum = add(multiply(sum, x), constant(terms[count * step]));
    return sum;
}

/* e^x - offset, with no loss where the offset is 1 and x is small. */
static Pair exponential(Pair x, double offset) {
    double k = nearest_integer(x.high * LOG2_E), power;
    uint64_t bits = (uint64_t)(k + 1023) << 52;
    memcpy(&power, &bits, sizeof power);
    Pair r = add(x, multiply(pair(-k), constant(LN_2)));
    /* A softmax of nearly equal scores asks often, and six terms give it 96 bits. */
    int terms = value(r) < 0x1p-14 && value(r) > -0x1p-14 ? 6 : 21;
    Pair growth = multiply(r, series(INVERSE_FACTORIALS + 1, 1, terms, r));
    return add(scaled(growth, power), add(pair(power), pair(-offset)));
}

static Pair hyperbolic_sine(double x) {
    return scaled(add(exponential(pair(x), 1), scaled(exponential(pair(-x), 1), -1)), 0.5);
}

static Pair hyperbolic_cosine(double x) { return scaled(add(exponential(pair(x), 0), exponential(pair(-x), 0)), 0.5); }

/* Has the sign of tanh(x) - y. */
static double tanh_against(double x, double y) {
    Pair e = exponential(pair(2 * x), 1);
    return difference(e, multiply(add(e, pair(2)), pair(y)));
}

/* sin(x + phase * pi), reduced as in estimates.h. x is a float32, or a midpoint below 4. */
static Pair sine(double x, double phase) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    int row = (int)(bits >> 55 & 255) - 127;
    const double *pieces = INVERSE_PI[row < 0 ? 0 : row];
    double k = nearest_integer(x * pieces[0] + x * pieces[1] + phase);
    Pair r = pair(phase - k);
    for (int i = 0; i < 4; i++) r = add(r, multiply(pair(x), pair(pieces[i])));
    r = multiply(r, constant(PI));
    Pair result = multiply(r, series(INVERSE_FACTORIALS + 1, 2, 17, scaled(multiply(r, r), -1)));
    return scaled(result, (int64_t)k & 1 ? -1 : 1);
}

/* Has the sign of (tan(x) - y) * cos(x). */
static double tan_against(double x, double y) { return difference(sine(x, 0), multiply(sine(x, 0.5), pair(y))); }

double side_of_exp(double x, double m) { return difference(exponential(pair(x), 0), pair(m)); }
double side_of_expm1(double x, double m) { return difference(exponential(pair(x), 1), pair(m)); }
double side_of_sinh(double x, double m) { return difference(hyperbolic_sine(x), pair(m)); }
double side_of_cosh(double x, double m) { return difference(hyperbolic_cosine(x), pair(m)); }
double side_of_tanh(double x, double m) { return tanh_against(x, m); }
double side_of_sin(double x, double m) { return difference(sine(x, 0), pair(m)); }
double side_of_cos(double x, double m) { return difference(sine(x, 0.5), pair(m)); }
double side_of_tan(double x, double m) { return tan_against(x, m) * value(sine(x, 0.5)); }

double side_of_log(double x, double m) { return -side_of_exp(m, x); }
double side_of_log1p(double x, double m) { return -side_of_expm1(m, x); }
double side_of_log2(double x, double m) { return difference(pair(x), exponential(multiply(pair(m), constant(LN_2)), 0)); }
double side_of_asinh(double x, double m) { return -side_of_sinh(m, x); }
double side_of_acosh(double x, double m) { return -side_of_cosh(m, x); }
double side_of_atanh(double x, double m) { return -tanh_against(m, x); }
double side_of_asin(double x, double m) { return -side_of_sin(m, x); }
double side_of_acos(double x, double m) { return side_of_cos(m, x); /* the cosine falls */ }
double side_of_atan(double x, double m) { return -tan_against(m, x); }

/* The series alternates, and loses 17 of its 106 bits at ERF_LIMIT. */
double side_of_erf(double x, double m) {
    int count = 24 + (int)(16 * __builtin_fabs(x)); /* no doubt arises beyond the limit */
    return difference(multiply(pair(x), series(ERF_SERIES, 1, count, pair(x * x))), pair(m));
}

void settle(const float *x, const double *estimates, float *y, int count, Side *side) {
    const double error = 1.0 / (INT64_C(1) << ESTIMATE_BITS);
    for (int i = 0; i < count; i++) {
        float inner = (float)(estimates[i] * (1 - error)), outer = (float)(estimates[i] * (1 + error));
        float below = inner < outer ? inner : outer, above = inner < outer ? outer : inner;
        y[i] = below < above && side(x[i], ((double)below + above) / 2) > 0 ? above : below;
    }
}
