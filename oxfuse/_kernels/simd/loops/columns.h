/* Sums, extremes and scans down the columns of a matrix. Accumulators are float64s, but for extremes. */
#include "loops.h"
#include "real.h"

/* Of rule 4's lanes l, l + h, l + 2h and so on. One without terms would change nothing. */
INLINE vf64 lanes_32(Block x, ptrdiff_t rows, int l) {
    vf64 sum = {0};
    for (ptrdiff_t i = l; i < rows; i += 32) sum += load_doubles((const real *)(x.data + i * x.row));
    return sum;
}

#define DEFINE_LANES(h, twice)                                           \
    INLINE vf64 lanes_##h(Block x, ptrdiff_t rows, int l) {              \
        vf64 sum = lanes_##twice(x, rows, l);                            \
        return l + h < rows ? sum + lanes_##twice(x, rows, l + h) : sum; \
    }
DEFINE_LANES(16, 32) DEFINE_LANES(8, 16) DEFINE_LANES(4, 8) DEFINE_LANES(2, 4) DEFINE_LANES(1, 2)

/* The result is one row. There is at most a chunk of rows, and at least a vector of columns. */
static void loop_sum_down(const Call *call) {
    for (ptrdiff_t next = 0; next < call->cols; next += LANES_F64) {
        /* The last vector overlaps the one before. */
        const ptrdiff_t j = next + LANES_F64 > call->cols ? call->cols - LANES_F64 : next;
        Block x = call->operands[0];
        x.data += j * SIZE;
        store_f64((double *)call->result.data + j, lanes_1(x, call->rows, 0));
    }
}

/* Likewise. A maximum is the least of the negatives, as along rows. */
INLINE void least_down(const Call *call, real sign) {
    const Block x = call->operands[0];
    for (ptrdiff_t next = 0; next < call->cols; next += LANES) {
        const ptrdiff_t j = next + LANES > call->cols ? call->cols - LANES : next;
        vreal best = splat(__builtin_inf());
        for (ptrdiff_t i = 0; i < call->rows; i++) best = minimum(best, sign * load(x.data + i * x.row + j * SIZE, LANES));
        store(call->result.data + j * SIZE, sign * best, LANES);
    }
}

static void loop_max_down(const Call *call) { least_down(call, -1); }
static void loop_min_down(const Call *call) { least_down(call, 1); }

/* The second operand is one row of accumulators, which it updates. The result may be exactly the first. */
INLINE void scan_down(const Call *call, int multiplies) {
    typedef real vrounded __attribute__((vector_size(LANES_F64 * SIZE)));
    enum { HEIGHT = 4 }; /* Rows at a time. More would fill a set of the cache. */
    const Block x = call->operands[0], y = call->result;
    const ptrdiff_t rows = call->rows, cols = call->cols, whole = cols - cols % LANES_F64;
    double *totals = (double *)call->operands[1].data;
    for (ptrdiff_t first = 0; first < rows; first += HEIGHT) {
        const ptrdiff_t end = first + HEIGHT < rows ? first + HEIGHT : rows;
        for (ptrdiff_t j = 0; j < whole; j += LANES_F64) {
            vf64 total = load_f64(totals + j);
            for (ptrdiff_t i = first; i < end; i++) {
                const vf64 term = load_doubles((const real *)(x.data + i * x.row) + j);
                total = multiplies ? total * term : total + term;
                const vrounded rounded = __builtin_convertvector(total, vrounded);
                memcpy(y.data + i * y.row + j * SIZE, &rounded, sizeof rounded);
            }
            store_f64(totals + j, total);
        }
        for (ptrdiff_t j = whole; j < cols; j++)
            for (ptrdiff_t i = first; i < end; i++) {
                const double term = ((const real *)(x.data + i * x.row))[j];
                ((real *)(y.data + i * y.row))[j] = totals[j] = multiplies ? totals[j] * term : totals[j] + term;
            }
    }
}

static void loop_cumulative_sum_down(const Call *call) { scan_down(call, 0); }
static void loop_cumulative_prod_down(const Call *call) { scan_down(call, 1); }

#if REAL_BITS == 32
/* Each of `count` sums gains a term from each of x's rows in turn. */
INLINE void add_rows(char *to, Block x, ptrdiff_t rows, ptrdiff_t count) {
    double *sums = (double *)to;
    const ptrdiff_t whole = x.step ? count - count % LANES : 0;
    for (ptrdiff_t j = 0; j < whole; j += LANES) {
        vf64 low = load_f64(sums + j), high = load_f64(sums + j + LANES_F64);
        for (ptrdiff_t i = 0; i < rows; i++) {
            const float *terms = (const float *)(x.data + i * x.row) + j;
            low += load_widened(terms);
            high += load_widened(terms + LANES_F64);
        }
        store_f64(sums + j, low);
        store_f64(sums + j + LANES_F64, high);
    }
    for (ptrdiff_t i = 0; i < rows; i++)
        for (ptrdiff_t j = whole; j < count; j++) sums[j] += *(const float *)(x.data + i * x.row + j * x.step);
}

/* The result, which is also the first operand, has a row of float64s for each of rule 4's lanes. Row i of the
 * float32s is added to row i mod 32 of those. */
static void loop_add_widened(const Call *call) {
    const Block sums = call->result, x = call->operands[1];
    const ptrdiff_t rows = call->rows, cols = call->cols, lap = 32 * x.row;
    if (sums.row == cols * 8 && x.row == cols * SIZE && (x.step || cols == 1)) {
        if (rows >= 32) add_rows(sums.data, (Block){x.data, lap, SIZE}, rows / 32, 32 * cols);
        add_rows(sums.data, (Block){x.data + rows / 32 * lap, 0, SIZE}, 1, rows % 32 * cols);
    } else {
        for (ptrdiff_t i = 0; i < 32 && i < rows; i++)
            add_rows(sums.data + i * sums.row, (Block){x.data + i * x.row, lap, x.step}, (rows - i + 31) / 32, cols);
    }
}
#endif

#define EACH_DOWN_COLUMNS(X) X(sum_down) X(max_down) X(min_down) X(cumulative_sum_down) X(cumulative_prod_down)
