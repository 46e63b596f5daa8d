/* The routines of matrices.h for one instruction set. Include it after that set's header. */
#include "matrices.h"

#define REAL_BITS 64
#include "real.h"

enum {
    PANEL = NR_VECTORS * LANES,
    DEPTH = 128,  /* A panel of b this deep stays in the first-level cache. */
    ROWS = 16 * MR,
    NARROW = 3,   /* So few columns go one at a time, since a load waits for a masked store before it. */
    CHAINS = 8,
    STREAMED_ROWS = 16,
};

INLINE ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

/* The last of a row's `vectors` has `last` elements. */
INLINE void subtract_tile(const Update *u, ptrdiff_t i, ptrdiff_t j, int rows, int vectors, int last) {
    const ptrdiff_t c_row = u->c_row, a_row = u->a_row, a_step = u->a_step, b_row = u->b_row;
    const double *a = u->a + i * a_row, *b = u->b + j;
    double *c = u->c + i * c_row + j;
    vreal sums[MR][NR_VECTORS], across[NR_VECTORS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = load(c + r * c_row + v * LANES, v + 1 < vectors ? LANES : last);
    ptrdiff_t k = u->depth;
    do {
        UNROLL for (int v = 0; v < vectors; v++) across[v] = load(b + v * LANES, v + 1 < vectors ? LANES : last);
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = fused(-splat_f64(a[r * a_row]), across[v], sums[r][v]);
        a += a_step, b += b_row;
    } while (--k > 0);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) store(c + r * c_row + v * LANES, sums[r][v], v + 1 < vectors ? LANES : last);
}

INLINE void subtract_panel(const Update *u, ptrdiff_t i, ptrdiff_t end, ptrdiff_t j, int vectors, int last) {
    for (; i + MR <= end; i += MR) subtract_tile(u, i, j, MR, vectors, last);
    for (; i + 2 <= end; i += 2) subtract_tile(u, i, j, 2, vectors, last);
    if (i < end) subtract_tile(u, i, j, 1, vectors, last);
}

INLINE void subtract_scalars(const Update *u, ptrdiff_t i, ptrdiff_t j, int rows) {
    const ptrdiff_t c_row = u->c_row, a_row = u->a_row, a_step = u->a_step, b_row = u->b_row;
    const double *a = u->a + i * a_row, *b = u->b + j;
    double *c = u->c + i * c_row + j, sums[CHAINS];
    UNROLL for (int r = 0; r < rows; r++) sums[r] = c[r * c_row];
    for (ptrdiff_t k = u->depth; k > 0; k--, a += a_step, b += b_row)
        UNROLL for (int r = 0; r < rows; r++) sums[r] = __builtin_fma(-a[r * a_row], *b, sums[r]);
    UNROLL for (int r = 0; r < rows; r++) c[r * c_row] = sums[r];
}

static void subtract_narrow(const Update *u) {
    ptrdiff_t i = 0;
    for (; i + CHAINS <= u->rows; i += CHAINS)
        for (ptrdiff_t j = 0; j < u->cols; j++) subtract_scalars(u, i, j, CHAINS);
    for (; i < u->rows; i++)
        for (ptrdiff_t j = 0; j < u->cols; j++) subtract_scalars(u, i, j, 1);
}

static void subtract_wide(const Update *u) {
    const ptrdiff_t whole = u->cols / PANEL * PANEL, rest = u->cols - whole;
    for (ptrdiff_t i = 0; i < u->rows; i += ROWS) {
        ptrdiff_t end = least(i + ROWS, u->rows);
        for (ptrdiff_t j = 0; j < whole; j += PANEL) subtract_panel(u, i, end, j, NR_VECTORS, LANES);
        UNROLL for (int vectors = 1; vectors <= NR_VECTORS; vectors++)
            if ((rest + LANES - 1) / LANES == vectors) subtract_panel(u, i, end, whole, vectors, rest - (vectors - 1) * LANES);
    }
}

/* With one or two terms it is b that stays in registers, and rows of c pass by. */
INLINE void stream_panel(const Update *u, const double *weights, double *out, ptrdiff_t j, int depth, int vectors, int last) {
    const ptrdiff_t c_row = u->c_row, a_row = u->a_row, a_step = u->a_step, rows = u->rows;
    const double *a = u->a;
    double *c = u->c + j;
    vreal b[2][NR_VECTORS], sums[NR_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) {
        UNROLL for (int k = 0; k < depth; k++) b[k][v] = load(u->b + k * u->b_row + j + v * LANES, v + 1 < vectors ? LANES : last);
        sums[v] = out ? load(out + j + v * LANES, v + 1 < vectors ? LANES : last) : splat(0);
    }
    for (ptrdiff_t i = 0; i < rows; i++, a += a_row, c += c_row) {
        vreal factors[2], weight = splat_f64(out ? weights[i] : 0);
        UNROLL for (int k = 0; k < depth; k++) factors[k] = splat_f64(a[k * a_step]);
        UNROLL for (int v = 0; v < vectors; v++) {
            vreal x = load(c + v * LANES, v + 1 < vectors ? LANES : last);
            UNROLL for (int k = 0; k < depth; k++) x = fused(-factors[k], b[k][v], x);
            store(c + v * LANES, x, v + 1 < vectors ? LANES : last);
            sums[v] = fused(-weight, x, sums[v]);
        }
    }
    if (out) UNROLL for (int v = 0; v < vectors; v++) store(out + j + v * LANES, sums[v], v + 1 < vectors ? LANES : last);
}

INLINE void stream(const Update *whole, const double *weights, double *out, int depth) {
    const ptrdiff_t end = whole->cols / PANEL * PANEL, rest = whole->cols - end;
    /* A few rows at a time, so that a wide matrix is read nearly in order. */
    const ptrdiff_t height = whole->cols > PANEL ? STREAMED_ROWS : whole->rows;
    Update u = *whole;
    for (ptrdiff_t i = 0; i < whole->rows; i += height) {
        u.c = whole->c + i * u.c_row, u.a = whole->a + i * u.a_row, u.rows = least(height, whole->rows - i);
        const double *own = out ? weights + i : NULL;
        for (ptrdiff_t j = 0; j < end; j += PANEL) stream_panel(&u, own, out, j, depth, NR_VECTORS, LANES);
        UNROLL for (int vectors = 1; vectors <= NR_VECTORS; vectors++)
            if ((rest + LANES - 1) / LANES == vectors) stream_panel(&u, own, out, end, depth, vectors, rest - (vectors - 1) * LANES);
    }
}

__attribute__((nonnull)) static void subtract_and_sum(const Update *u, const double *v, double *sums) {
    memset(sums, 0, u->cols * sizeof *sums);
    if (u->depth == 1) stream(u, v, sums, 1);
    else stream(u, v, sums, 2);
}

static __attribute__((noinline)) void subtract_outer(const Update *u) { stream(u, NULL, NULL, 1); }

static void subtract(const Update *update) {
    if (update->cols <= NARROW || update->depth == 1) {
        (update->cols <= NARROW ? subtract_narrow : subtract_outer)(update);
        return;
    }
    Update part = *update;
    for (ptrdiff_t k = 0; k < update->depth; k += DEPTH) {
        part.a = update->a + k * part.a_step;
        part.b = update->b + k * part.b_row;
        part.depth = least(DEPTH, update->depth - k);
        subtract_wide(&part);
    }
}

INLINE void reflect_each(double *c, ptrdiff_t along, ptrdiff_t across, ptrdiff_t count, const double *v, double tau) {
    double *restrict first = c, *restrict second = c + along, *restrict third = c + 2 * along;
    const double v1 = v[1], v2 = v[2];
    for (ptrdiff_t i = 0; i < count * across; i += across) {
        double w = tau * __builtin_fma(v2, third[i], __builtin_fma(v1, second[i], first[i]));
        first[i] -= w;
        second[i] = __builtin_fma(-v1, w, second[i]);
        third[i] = __builtin_fma(-v2, w, third[i]);
    }
}

static void reflect_triples(double *c, ptrdiff_t along, ptrdiff_t across, ptrdiff_t count, const double *v, double tau) {
    if (across == 1) reflect_each(c, along, 1, count, v, tau);
    else reflect_each(c, along, across, count, v, tau);
}

/* The lower row of one rotation is the upper row of the next, and stays in registers. */
INLINE void rotate_panel(double *rows, ptrdiff_t row, const double *turns, ptrdiff_t count, int vectors, int last) {
    vreal upper[NR_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) upper[v] = load(rows + v * LANES, last);
    for (; count > 0; count--, rows += row, turns += 2) {
        vreal cosine = splat(turns[0]), sine = splat(turns[1]);
        UNROLL for (int v = 0; v < vectors; v++) {
            vreal lower = load(rows + row + v * LANES, last);
            store(rows + v * LANES, fused(cosine, upper[v], sine * lower), last);
            upper[v] = fused(-sine, upper[v], cosine * lower);
        }
    }
    UNROLL for (int v = 0; v < vectors; v++) store(rows + v * LANES, upper[v], last);
}

static void rotate(double *rows, ptrdiff_t row, ptrdiff_t cols, const double *turns, ptrdiff_t count) {
    ptrdiff_t j = 0;
    for (; j + PANEL <= cols; j += PANEL) rotate_panel(rows + j, row, turns, count, NR_VECTORS, LANES);
    for (; j < cols; j += LANES) rotate_panel(rows + j, row, turns, count, 1, least(cols - j, LANES));
}

INLINE vreal magnitude(vreal x) { return (vreal)((vword)x & INT64_MAX); }

/* In each lane, brings up the first NaN of column k or else its first largest element. */
INLINE void pivot_lanes(vreal *system, ptrdiff_t order, ptrdiff_t cols, ptrdiff_t k) {
    vreal *top = system + k * cols, best = magnitude(top[k]);
    vword chosen = (vword){0} + k;
    for (ptrdiff_t i = k + 1; i < order; i++) {
        vreal size = magnitude(system[i * cols + k]);
        vword better = ~(vword)(size <= best) & (vword)(best == best);
        best = choose(better, size, best);
        chosen = (better & i) | (~better & chosen);
    }
    for (ptrdiff_t i = k + 1; i < order; i++) {
        vword swaps = (vword)(chosen == i);
        vreal *other = system + i * cols;
        for (ptrdiff_t j = k; j < cols; j++) {
            vreal upper = top[j];
            top[j] = choose(swaps, other[j], upper);
            other[j] = choose(swaps, upper, other[j]);
        }
    }
}

static void solve_lanes(double *elements, ptrdiff_t order, ptrdiff_t cols) {
    vreal *system = (vreal *)elements;
    for (ptrdiff_t k = 0; k + 1 < order; k++) {
        pivot_lanes(system, order, cols, k);
        vreal *top = system + k * cols, pivot = choose((vword)(top[k] == 0), splat(1), top[k]);
        for (vreal *row = top + cols; row < system + order * cols; row += cols) {
            vreal factor = row[k] / pivot;
            for (ptrdiff_t j = k + 1; j < cols; j++) row[j] = fused(-factor, top[j], row[j]);
        }
    }
    for (ptrdiff_t k = order - 1; k >= 0; k--)
        for (ptrdiff_t j = order; j < cols; j++) {
            vreal x = system[k * cols + j] /= system[k * cols + k];
            for (vreal *row = system; row < system + k * cols; row += cols) row[j] = fused(-row[k], x, row[j]);
        }
}

const Routines ROUTINES = {subtract, subtract_and_sum, reflect_triples, rotate, solve_lanes, LANES};
