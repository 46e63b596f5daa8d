/* Elementwise loops. `map` is inlined into each, where everything but the call is a constant. */
#include "loops.h"
#include "operations.h"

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

#define DEFINE_ELEMENTWISE(name, arity, signature, result) \
    static void loop_##name(const Call *call) { map(call, compute_##name, arity, signature); }
EACH_ELEMENTWISE(DEFINE_ELEMENTWISE)

/* Relu and Clip compare with one number. Unless that is NaN or -0, one order of the operands is enough. */
INLINE int has_plain_bound(const Call *call) {
    if (call->operands[1].step || call->operands[1].row || !call->operands[0].step || call->cols == 1) return 0;
    real bound = *(const real *)call->operands[1].data;
    return bound == bound && (bound != 0 || !__builtin_signbit(bound));
}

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
