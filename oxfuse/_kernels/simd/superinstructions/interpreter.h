/* An accumulator machine. Include it after an instruction set's header, with REAL_BITS and INTERPRETER defined. */
#include "operations.h"
#include "superinstructions.h"

enum { BURST = WAYS * LANES };
#define EACH_WAY UNROLL for (int i = 0; i < WAYS; i++)

/* The burst at column j starts at data + j * step. A scalar is one element that serves every column. */
typedef struct {
    char *data;
    int step, is_scalar;
} Slot;

/* Booleans are masks in the accumulator and in temporaries. Only the last two read or write their bytes. */
#define EACH_MOVE(X) X(load) X(store) X(load_booleans) X(store_booleans)
#define EACH_OPERATION(X) EACH_ELEMENTWISE(X) X(maximum, 2, ) X(minimum, 2, )

#define LIST_CODE(name, ...) CODE_##name,
#define LIST_NAME(name, ...) #name,
enum { EACH_MOVE(LIST_CODE) EACH_OPERATION(LIST_CODE) };
static const char *const NAMES[] = {EACH_MOVE(LIST_NAME) EACH_OPERATION(LIST_NAME) NULL};

INLINE vreal vector_at(const char *from, int i, int is_scalar) {
    return is_scalar ? load_splat(from) : load(from + i * VECTOR_BYTES, LANES);
}

INLINE void apply_to(vreal *accumulator, Operation *operation, int arity, int position, const char *a, const char *b,
                     int a_is_scalar, int b_is_scalar) {
    EACH_WAY {
        vreal x[3];
        x[position] = accumulator[i];
        if (arity > 1) x[position == 0] = vector_at(a, i, a_is_scalar);
        if (arity > 2) x[position == 2 ? 1 : 2] = vector_at(b, i, b_is_scalar);
        accumulator[i] = operation(x);
    }
}

INLINE void apply(vreal *accumulator, Operation *operation, int arity, int position, Slot a, Slot b, ptrdiff_t j) {
    const char *first = a.data + j * a.step, *second = b.data + j * b.step;
    if (arity > 1 && a.is_scalar) {
        if (arity > 2 && b.is_scalar) apply_to(accumulator, operation, arity, position, first, second, 1, 1);
        else apply_to(accumulator, operation, arity, position, first, second, 1, 0);
    } else {
        if (arity > 2 && b.is_scalar) apply_to(accumulator, operation, arity, position, first, second, 0, 1);
        else apply_to(accumulator, operation, arity, position, first, second, 0, 0);
    }
}

#define CASE(name, arity, position)                                                                          \
    case 3 * CODE_##name + position:                                                                         \
        if (position < arity) apply(accumulator, compute_##name, arity, position, slots[op->a], slots[op->b], j); \
        break;
#define CASES(name, arity, ...) CASE(name, arity, 0) CASE(name, arity, 1) CASE(name, arity, 2)

INLINE void run_row(const MicroOp *ops, int length, const Slot *slots, ptrdiff_t cols) {
    vreal accumulator[WAYS] = {{0}};
    for (ptrdiff_t j = 0; j < cols; j += BURST)
        for (const MicroOp *op = ops; op < ops + length; op++) {
            char *at;
            switch (op->code) {
            case 3 * CODE_load:
                at = slots[op->a].data + j * slots[op->a].step;
                if (slots[op->a].is_scalar) EACH_WAY accumulator[i] = vector_at(at, i, 1);
                else EACH_WAY accumulator[i] = vector_at(at, i, 0);
                break;
            case 3 * CODE_store:
                at = slots[op->a].data + j * slots[op->a].step;
                EACH_WAY store(at + i * VECTOR_BYTES, accumulator[i], LANES);
                break;
            case 3 * CODE_load_booleans:
                at = slots[op->a].data + j * slots[op->a].step;
                if (slots[op->a].is_scalar) EACH_WAY accumulator[i] = (vreal)((vword){0} - (*at != 0));
                else EACH_WAY accumulator[i] = (vreal)load_mask((const uint8_t *)at + i * LANES);
                break;
            case 3 * CODE_store_booleans:
                at = slots[op->a].data + j * slots[op->a].step;
                EACH_WAY store_mask((uint8_t *)at + i * LANES, (vword)accumulator[i]);
                break;
                EACH_OPERATION(CASES)
            default:
                __builtin_unreachable();
            }
        }
}

static void run(const MicroOp *ops, int length, const Block *blocks, int count, ptrdiff_t rows, ptrdiff_t cols) {
    vreal temporaries[MAX_TEMPORARIES][WAYS];
    Slot slots[MAX_TEMPORARIES + MAX_BLOCKS];
    for (int k = 0; k < MAX_TEMPORARIES; k++) slots[k] = (Slot){(char *)temporaries[k], 0, 0};
    vreal repeated[MAX_REPEATED][WAYS];
    const int is_narrow = cols < BURST;
    for (ptrdiff_t row = 0; row < (is_narrow ? 1 : rows); row++) {
        for (int k = 0, used = 0; k < count; k++) {
            const Block x = blocks[k];
            slots[MAX_TEMPORARIES + k] = (Slot){x.data + row * x.row, (int)x.step, !x.step};
            if (!is_narrow || x.row || !x.step) continue;
            /* Such as a number for each channel. Copies of the row fill a burst. */
            EACH_WAY repeated[used][i] = load(x.data + (i * LANES & (cols - 1)) * SIZE, LANES);
            slots[MAX_TEMPORARIES + k] = (Slot){(char *)repeated[used++], 0, 0};
        }
        run_row(ops, length, slots, is_narrow ? rows * cols : cols);
    }
}

const Interpreter INTERPRETER = {NAMES, BURST, run};
