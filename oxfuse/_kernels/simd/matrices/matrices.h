/* The micro-kernels of the factorizations. All work on doubles, and strides count elements. */
#ifndef OXFUSE_MATRICES_H
#define OXFUSE_MATRICES_H

#include <stddef.h>

/* c -= a @ b, where each element of c goes on as one chain in ascending k. Rows of b and c are dense. */
typedef struct {
    double *c;
    const double *a, *b;
    ptrdiff_t c_row, a_row, a_step, b_row, rows, cols, depth;
} Update;

typedef struct {
    void (*subtract)(const Update *update);
    /* The same for a depth of 1 or 2, and in that pass sums = -(v @ c), of the new c. */
    void (*subtract_and_sum)(const Update *update, const double *v, double *sums);
    /* Reflects `count` triples, `across` apart, whose elements are `along` apart. v[0] is 1. */
    void (*reflect_triples)(double *c, ptrdiff_t along, ptrdiff_t across, ptrdiff_t count, const double *v, double tau);
    /* Rotates rows i and i + 1 by the cosine and sine in turns[2i] and turns[2i + 1], for i below `count`. */
    void (*rotate)(double *rows, ptrdiff_t row, ptrdiff_t cols, const double *turns, ptrdiff_t count);
    /* Solves a system [a | b] in each lane. Its elements are vectors, and b becomes the solution. */
    void (*solve_lanes)(double *system, ptrdiff_t order, ptrdiff_t cols);
    ptrdiff_t lanes;
} Routines;

extern const Routines portable_matrix_routines, avx2_matrix_routines, avx512_matrix_routines, neon_matrix_routines;

#endif
