// The elementwise primitives (rules 1, 9 and 11), under their own names.
#pragma once
#include "hardware.cuh"

template <int BYTES> struct Word;
template <> struct Word<1> { typedef uint8_t Exact; typedef uint32_t Wide; };
template <> struct Word<2> { typedef uint16_t Exact; typedef uint32_t Wide; };
template <> struct Word<4> { typedef uint32_t Exact, Wide; };
template <> struct Word<8> { typedef uint64_t Exact, Wide; };

template <class T> using Bits = typename Word<sizeof(T)>::Exact;
template <class T> constexpr bool is_float = false;
template <> constexpr bool is_float<float> = true;
template <> constexpr bool is_float<double> = true;
template <class T> constexpr bool is_signed = T(-1) < T(0);

// Four elements that move in one access.
template <class T> struct alignas(4 * sizeof(T)) Quad { T at[4]; };

template <int WIDTH, class To, class From> INLINE void start_copies(To *to, const From *from, bool valid) {
    if constexpr (WIDTH == 4) start_copy((Quad<uint32_t> *)to, (const Quad<uint32_t> *)from, valid);
    else start_copy(to, from, valid);
}

template <class To, class From> INLINE To reinterpret(From x) {
    static_assert(sizeof(To) == sizeof(From));
    To y;
    memcpy(&y, &x, sizeof y);
    return y;
}

template <class T> INLINE Bits<T> bits_of(T x) { return reinterpret<Bits<T>>(x); }
template <class T> INLINE T from_bits(uint64_t bits) { return reinterpret<T>(Bits<T>(bits)); }

// In the type whose arithmetic is the contract's: integers wrap only where they are unsigned.
template <class T> INLINE auto wrapping(T x) {
    if constexpr (is_float<T>) return x;
    else return typename Word<sizeof(T)>::Wide(x);
}

template <class T> INLINE T add(T a, T b) { return T(wrapping(a) + wrapping(b)); }
template <class T> INLINE T subtract(T a, T b) { return T(wrapping(a) - wrapping(b)); }
template <class T> INLINE T multiply(T a, T b) { return T(wrapping(a) * wrapping(b)); }
template <class T> INLINE T negative(T x) { return T(-wrapping(x)); }

template <class T> INLINE T multiply_and_add(T a, T b, T c) {
    if constexpr (is_float<T>) return fma(a, b, c);
    else return add(multiply(a, b), c);
}

template <class T> INLINE T absolute(T x) {
    if constexpr (is_float<T>) return fabs(x);
    else return x < T(0) ? negative(x) : x;
}

template <class T> INLINE T divide(T a, T b) {
    if constexpr (is_float<T>) return a / b;
    else return b == T(0) ? T(0) : is_signed<T> && b == T(-1) ? negative(a) : T(a / b);
}

template <class T> INLINE T truncated_remainder(T a, T b) {
    if constexpr (is_float<T>) return fmod(a, b);
    else return b == T(0) || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b);
}

// Equal floats differ at most in the sign of zero, which merging their bits chooses.
template <class T> INLINE T maximum(T a, T b) {
    if constexpr (is_float<T>) return a == b ? from_bits<T>(bits_of(a) & bits_of(b)) : a > b || a != a ? a : b;
    else return a > b ? a : b;
}

template <class T> INLINE T minimum(T a, T b) {
    if constexpr (is_float<T>) return a == b ? from_bits<T>(bits_of(a) | bits_of(b)) : a < b || a != a ? a : b;
    else return a < b ? a : b;
}

template <class T> INLINE T shift_left(T a, T b) { return Bits<T>(b) < 8 * sizeof(T) ? T(wrapping(a) << b) : T(0); }
template <class T> INLINE T shift_right(T a, T b) { return Bits<T>(b) < 8 * sizeof(T) ? T(a >> b) : T(a < T(0) ? -1 : 0); }

// Casts.

template <class To, class From> INLINE To saturate(From x) {
    constexpr To HIGH = To(Bits<To>(-1) >> is_signed<To>), LOW = To(~HIGH);
    // Where HIGH rounds, it is to the first float that is too large.
    return x >= From(HIGH) ? HIGH : x <= From(LOW) ? LOW : x == x ? To(x) : To(0);
}

// A float32 whose last bit remembers any loss, so that narrowing it rounds as if only once.
INLINE float with_loss(float truncated, bool lost) { return from_bits<float>(bits_of(truncated) | lost); }
INLINE float to_odd(double x) { return with_loss(__double2float_rz(x), double(__double2float_rz(x)) != x); }
INLINE float to_odd(int64_t x) { return with_loss(__ll2float_rz(x), int64_t(__ll2float_rz(x)) != x); }
INLINE float to_odd(uint64_t x) { return with_loss(__ull2float_rz(x), uint64_t(__ull2float_rz(x)) != x); }
INLINE float to_odd(float x) { return x; }
template <class T> INLINE float to_odd(T x) { return to_odd(int64_t(x)); }

INLINE float from_bfloat16(uint16_t x) { return from_bits<float>(uint32_t(x) << 16); }
INLINE uint16_t to_bfloat16(float x) { return x != x ? 0x7FC0 : (bits_of(x) + 0x7FFF + (bits_of(x) >> 16 & 1)) >> 16; }

// To a type of one byte. The key is the upper half of the bits, rounded to odd. Each entry has the
// first key of an interval above that interval's byte.
template <int COUNT> INLINE uint8_t to_byte(float x, const uint32_t (&intervals)[COUNT]) {
    const uint32_t key = bits_of(x) >> 16 | ((bits_of(x) & 0xFFFF) != 0);
    int found = 0;
    for (int step = 256; step; step /= 2)
        if (found + step < COUNT && intervals[found + step] >> 8 <= key) found += step;
    return intervals[found];
}

// The bits of a float with FRACTION bits after the point. Every NaN reads as the positive quiet one.
template <int FRACTION, class T> INLINE Bits<T> canonical_bits(T x) {
    constexpr Bits<T> MAGNITUDE = Bits<T>(-1) >> 1, INFINITE = MAGNITUDE >> FRACTION << FRACTION;
    return (bits_of(x) & MAGNITUDE) > INFINITE ? Bits<T>(INFINITE | INFINITE >> 1) : bits_of(x);
}
