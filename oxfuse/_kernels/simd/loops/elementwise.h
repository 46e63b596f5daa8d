/* Elementwise loops. `map` is inlined into each, where everything but the call is a constant. */
#include "loops.h"
#include "real.h"

typedef vreal Operation(const vreal *x);

/* Booleans are bytes in memory and masks in registers. */
typedef enum { ALL_REAL, GIVES_BOOLEANS, TAKES_BOOLEANS } Signature;

INLINE vreal load_booleans(const char *from, int count) {
    if (count == LANES) return (vreal)load_mask((const uint8_t *)from);
    uint8_t flags[LANES] = {0};
    memcpy(flags, from, count);
    return (vreal)load_mask(flags);
}

INLINE void store_booleans(char *to, vreal mask, int count) {
    uint8_t flags[LANES];
    store_mask(flags, (vword)mask);
    memcpy(to, flags, count);
}

/* Columns j to j + count of a block's first row. `x` already holds the operands that have no step. */
INLINE void map_vector(const Call *call, ptrdiff_t j, int count, vreal *x, Operation *operation, int arity,
                       Signature signature, int scalars) {
    UNROLL for (int k = 0; k < arity; k++) {
        const char *from = call->operands[k].data;
        if (scalars >> k & 1) continue;
        x[k] = signature == TAKES_BOOLEANS && k == 0 ? load_booleans(from + j, count) : load(from + j * SIZE, count);
    }
    if (signature == GIVES_BOOLEANS) store_booleans(call->result.data + j, operation(x), count);
    else store(call->result.data + j * SIZE, operation(x), count);
}

/* Bit k of `scalars` says that operand k has no step. */
INLINE void map_rows(Call call, Operation *operation, int arity, Signature signature, int scalars) {
    const int rest = call.cols & (LANES - 1);
    const ptrdiff_t whole = call.cols - rest;
    do {
        vreal x[3];
        UNROLL for (int k = 0; k < arity; k++) {
            const char *from = call.operands[k].data;
            if (!(scalars >> k & 1)) continue;
            x[k] = signature == TAKES_BOOLEANS && k == 0 ? (vreal)((vword){0} - (*from != 0)) : load_splat(from);
        }
        _Pragma("GCC unroll 2") for (ptrdiff_t j = 0; j < whole; j += LANES)
            map_vector(&call, j, LANES, x, operation, arity, signature, scalars);
        if (rest) map_vector(&call, whole, rest, x, operation, arity, signature, scalars);
        call.result.data += call.result.row;
        UNROLL for (int k = 0; k < arity; k++) call.operands[k].data += call.operands[k].row;
    } while (--call.rows);
}

INLINE void map(const Call *call, Operation *operation, int arity, Signature signature) {
    const Call flat = flattened(call, arity, (int[]){signature == TAKES_BOOLEANS ? 1 : SIZE, SIZE, SIZE});
    int scalars = 0;
    UNROLL for (int k = 0; k < arity; k++) scalars |= (flat.operands[k].step == 0) << k;
#define CASE(n) case n: if (n < 1 << arity) map_rows(flat, operation, arity, signature, n); break;
    switch (scalars) { CASE(0) CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) }
#undef CASE
}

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
 * backends/cpu/loops.py says how the names are made. */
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

#define DEFINE_ELEMENTWISE(name, arity, signature, result)                   \
    INLINE vreal compute_##name(const vreal *x) { return (vreal)(result); } \
    static void loop_##name(const Call *call) { map(call, compute_##name, arity, signature); }
EACH_ELEMENTWISE(DEFINE_ELEMENTWISE)

/* Relu and Clip compare with one number. Unless that is NaN or -0, one order of the operands is enough. */
INLINE int has_plain_bound(const Call *call) {
    if (call->operands[1].step || call->operands[1].row || !call->operands[0].step || call->cols == 1) return 0;
    real bound = *(const real *)call->operands[1].data;
    return bound == bound && (bound != 0 || !__builtin_signbit(bound));
}

INLINE vreal compute_maximum(const vreal *x) { return maximum(x[0], x[1]); }
INLINE vreal compute_minimum(const vreal *x) { return minimum(x[0], x[1]); }
INLINE vreal compute_at_least(const vreal *x) { return larger(x[1], x[0]); }
INLINE vreal compute_at_most(const vreal *x) { return smaller(x[1], x[0]); }
INLINE vreal compute_relu(const vreal *x) { return larger(x[1], x[0]) + x[1]; }

static void loop_maximum(const Call *call) {
    if (!has_plain_bound(call)) return map(call, compute_maximum, 2, ALL_REAL);
    Call flat = flattened(call, 2, (int[]){SIZE, SIZE});
    if (*(const real *)call->operands[1].data == 0) map_rows(flat, compute_relu, 2, ALL_REAL, 2);
    else map_rows(flat, compute_at_least, 2, ALL_REAL, 2);
}

static void loop_minimum(const Call *call) {
    if (!has_plain_bound(call)) return map(call, compute_minimum, 2, ALL_REAL);
    map_rows(flattened(call, 2, (int[]){SIZE, SIZE}), compute_at_most, 2, ALL_REAL, 2);
}
