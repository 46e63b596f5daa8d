// The correctly rounded functions of rule 6. They are the cpu backend's, on vectors of one lane.
#pragma once
#include "arithmetic.cuh"

#define COEFFICIENT static __device__ const double
#define INT64_MAX 0x7FFFFFFFFFFFFFFFLL
#define INT64_MIN (-INT64_MAX - 1)
#define INT64_C(n) n##LL
#define __builtin_inf() from_bits<double>(0x7FF0000000000000)
#define __builtin_fabs fabs

#include "coefficients.h"
#include "functions.h"

namespace sides {
#include "sides.c"
}

namespace estimates {

// As in the compiler's vector extensions, a cast keeps the bits and a comparison gives all ones or zero.
template <class T> struct Vector {
    T lane;
    Vector() = default;
    Vector(T x) : lane(x) {}
    template <class U> explicit Vector(Vector<U> x) : lane(reinterpret<T>(x.lane)) {}
    Vector operator-() const { return -lane; }
    Vector operator~() const { return ~lane; }
#define ARITHMETIC(op) friend Vector operator op(Vector a, Vector b) { return a.lane op b.lane; }
#define COMPARISON(op) friend Vector<int64_t> operator op(Vector a, Vector b) { return -int64_t(a.lane op b.lane); }
    ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(/)
    ARITHMETIC(&) ARITHMETIC(|) ARITHMETIC(^) ARITHMETIC(<<) ARITHMETIC(>>)
    COMPARISON(<) COMPARISON(>) COMPARISON(==)
};

typedef Vector<double> vf64;
typedef Vector<int64_t> vi64;
typedef Vector<uint64_t> vu64;

INLINE vf64 splat_f64(double x) { return x; }
INLINE vf64 sqrt_f64(vf64 x) { return sqrt(x.lane); }
INLINE vf64 multiply_add(vf64 a, vf64 b, vf64 c) { return fma(a.lane, b.lane, c.lane); }
INLINE vf64 select_f64(vi64 mask, vf64 yes, vf64 no) { return mask.lane ? yes : no; }
INLINE vf64 larger_f64(vf64 a, vf64 b) { return a.lane > b.lane ? a : b; }
INLINE vf64 smaller_f64(vf64 a, vf64 b) { return a.lane < b.lane ? a : b; }

template <int ROWS> INLINE void look_up(vf64 columns[4], const double (&table)[ROWS][4], vi64 number) {
    const Quad<double> row = ((const Quad<double> *)table)[minimum(int(number.lane & 2047), ROWS - 1)];
    UNROLL for (int i = 0; i < 4; i++) columns[i] = row.at[i];
}

#include "estimates.h"
}

// Rounding to float32 drops 29 bits, and a midpoint is where they read 100...0.
INLINE bool near_midpoint(double estimate) {
    const uint32_t margin = 8 << (53 - ESTIMATE_BITS), dropped = uint32_t(bits_of(estimate)) << 3;
    return dropped - (0x80000000 - margin) <= 2 * margin;
}

// Finding the side takes microseconds, for which a whole warp waits. CUDA's own float64 functions are
// within a few ulp, and so decide all but a handful of the doubtful inputs.
template <Side *side> INLINE float settle(float x, double closer) {
    float y = closer * (1 - 0x1p-48);
    if (y != float(closer * (1 + 0x1p-48))) sides::settle(&x, &closer, &y, 1, side);
    return y;
}

#define DEFINE_ROUNDING(name)                                                                                   \
    static __noinline__ float settle_##name(float x) { return settle<sides::side_of_##name>(x, name(double(x))); } \
    INLINE float round_##name(float x, double estimate) { return near_midpoint(estimate) ? settle_##name(x) : float(estimate); }
EACH_FUNCTION(DEFINE_ROUNDING)
