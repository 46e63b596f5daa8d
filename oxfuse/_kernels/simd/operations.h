/* The elementwise primitives on one vector, for loops and superinstructions. Include it as real.h. */
#include "real.h"

typedef vreal Operation(const vreal *x);

/* Booleans are bytes in memory and masks in registers. */
typedef enum { ALL_REAL, GIVES_BOOLEANS, TAKES_BOOLEANS } Signature;

INLINE vreal round_down(vreal x) {
    vreal near = nearest(x);
    return near - (vreal)((vword)(near > x) & (vword)splat(1));
}

/* Integers of the same width as `real`, by rule 11. */
#if REAL_BITS == 32
typedef uint32_t vunsigned __attribute__((vector_size(VECTOR_BYTES)));
#define MAX_WORD INT32_MAX
#else
typedef vu64 vunsigned;
#define MAX_WORD INT64_MAX
#endif

INLINE vword is_less(vreal a, vreal b) { return (vword)((vword)a < (vword)b); }
INLINE vword keeps_bits(vreal count) { return (vword)((vunsigned)count < REAL_BITS); }
INLINE vunsigned places(vreal count) { return (vunsigned)((vword)count | ~keeps_bits(count)) & (REAL_BITS - 1); }

INLINE vword truncated(vreal x) {
    const real limit = -(real)~MAX_WORD;
    const vword above = (vword)(x >= limit), below = (vword)(x <= -limit);
    const vword inside = (vword)(x < limit) & (vword)(x > -limit);
    return __builtin_convertvector((vreal)((vword)x & inside), vword) | (above & MAX_WORD) | (below & ~MAX_WORD);
}

INLINE vreal with_one_nan(vreal x) { return choose((vword)(x == x), x, splat(__builtin_nan(""))); }

/* Name, arity, signature, and the result in terms of the operands x[0], x[1] and x[2].
 * backends/cpu/loops.py and float_chains.py say how the names are made. */
#define EACH_ELEMENTWISE(X)                                                                            \
    X(move, 1, ALL_REAL, x[0])                                                                         \
    X(negative, 1, ALL_REAL, -x[0])                                                                    \
    X(abs, 1, ALL_REAL, (vword)x[0] & ~(vword)splat(-0.0))                                             \
    X(sqrt, 1, ALL_REAL, square_root(x[0]))                                                            \
    X(floor, 1, ALL_REAL, round_down(x[0]))                                                            \
    X(ceil, 1, ALL_REAL, -round_down(-x[0]))                                                           \
    X(round, 1, ALL_REAL, nearest(x[0]))                                                               \
    X(bitcast, 1, ALL_REAL, with_one_nan(x[0]))                                                        \
    X(add, 2, ALL_REAL, x[0] + x[1])                                                                   \
    X(subtract, 2, ALL_REAL, x[0] - x[1])                                                              \
    X(multiply, 2, ALL_REAL, x[0] * x[1])                                                              \
    X(divide, 2, ALL_REAL, x[0] / x[1])                                                                \
    X(multiply_add, 3, ALL_REAL, x[0] * x[1] + x[2])                                                   \
    X(add_multiply, 3, ALL_REAL, (x[0] + x[1]) * x[2])                                                 \
    X(multiply_multiply, 3, ALL_REAL, x[0] * x[1] * x[2])                                              \
    X(divide_multiply, 3, ALL_REAL, x[0] / x[1] * x[2])                                                \
    X(subtract_divide, 3, ALL_REAL, (x[0] - x[1]) / x[2])                                              \
    X(squared_difference, 2, ALL_REAL, (x[0] - x[1]) * (x[0] - x[1]))                                  \
    X(leaky, 2, ALL_REAL, choose((vword)(x[0] < 0), x[0] * x[1], x[0]))                                \
    X(zero_where_equal, 3, ALL_REAL, (vword)x[2] & (vword)((vword)x[0] != (vword)x[1]))                \
    X(equal, 2, GIVES_BOOLEANS, x[0] == x[1])                                                          \
    X(less, 2, GIVES_BOOLEANS, x[0] < x[1])                                                            \
    X(less_equal, 2, GIVES_BOOLEANS, x[0] <= x[1])                                                     \
    X(fma, 3, ALL_REAL, fused(x[0], x[1], x[2]))                                                       \
    X(where, 3, TAKES_BOOLEANS, choose((vword)x[0], x[1], x[2]))                                       \
    X(integer_add, 2, ALL_REAL, (vword)x[0] + (vword)x[1])                                             \
    X(integer_subtract, 2, ALL_REAL, (vword)x[0] - (vword)x[1])                                        \
    X(integer_multiply, 2, ALL_REAL, (vword)x[0] * (vword)x[1])                                        \
    X(integer_bitwise_and, 2, ALL_REAL, (vword)x[0] & (vword)x[1])                                     \
    X(integer_bitwise_or, 2, ALL_REAL, (vword)x[0] | (vword)x[1])                                      \
    X(integer_bitwise_xor, 2, ALL_REAL, (vword)x[0] ^ (vword)x[1])                                     \
    X(integer_shift_left, 2, ALL_REAL, (vword)((vunsigned)x[0] << places(x[1])) & keeps_bits(x[1]))    \
    X(integer_equal, 2, GIVES_BOOLEANS, (vword)x[0] == (vword)x[1])                                    \
    X(unsigned_shift_right, 2, ALL_REAL, (vword)((vunsigned)x[0] >> places(x[1])) & keeps_bits(x[1]))  \
    X(signed_shift_right, 2, ALL_REAL, (vword)x[0] >> (vword)places(x[1]))                             \
    X(signed_less, 2, GIVES_BOOLEANS, is_less(x[0], x[1]))                                             \
    X(signed_less_equal, 2, GIVES_BOOLEANS, (vword)x[0] <= (vword)x[1])                                \
    X(signed_maximum, 2, ALL_REAL, choose(is_less(x[0], x[1]), x[1], x[0]))                            \
    X(signed_minimum, 2, ALL_REAL, choose(is_less(x[0], x[1]), x[0], x[1]))                            \
    X(real_to_signed, 1, ALL_REAL, truncated(x[0]))                                                    \
    X(signed_to_real, 1, ALL_REAL, __builtin_convertvector((vword)x[0], vreal))                        \
    X(real_to_bool, 1, GIVES_BOOLEANS, x[0] != 0)                                                      \
    X(integer_to_bool, 1, GIVES_BOOLEANS, (vword)x[0] != 0)                                            \
    X(bool_to_real, 1, TAKES_BOOLEANS, (vword)x[0] & (vword)splat(1))                                  \
    X(bool_to_integer, 1, TAKES_BOOLEANS, (vword)x[0] & 1)

#define DEFINE_OPERATION(name, arity, signature, result) \
    INLINE vreal compute_##name(const vreal *x) { return (vreal)(result); }
EACH_ELEMENTWISE(DEFINE_OPERATION)

/* These are not in the list, since their loops have faster forms. */
INLINE vreal compute_maximum(const vreal *x) { return maximum(x[0], x[1]); }
INLINE vreal compute_minimum(const vreal *x) { return minimum(x[0], x[1]); }
