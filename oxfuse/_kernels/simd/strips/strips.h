/* The register tiles of products, convolutions and pools (rules 2, 3 and 5). A strip is a few rows of results, one panel wide at most. */
#ifndef OXFUSE_STRIPS_H
#define OXFUSE_STRIPS_H

#include <stddef.h>

/* The width of the right operand's panels, on every instruction set. */
enum { PANEL_BYTES = 256 };

typedef enum { ADD, MULTIPLY, AT_LEAST, AT_MOST, INTEGER_SUBTRACT, TO_FLOAT } TouchKind;

/* An elementwise operation on finished sums that are still in registers. Its other operand has dense rows,
 * and a bound is one number, repeated. */
typedef struct {
    TouchKind kind;
    const char *data;
    ptrdiff_t row;
} Touch;

/* How a strip's sums leave the registers. */
typedef struct {
    const Touch *touches;
    int count;
    char *results;
    ptrdiff_t results_row;
} Exit;

/* Strides are in bytes. Rows of `right` and `sums` are read and written in whole cache lines. */
typedef struct {
    /* A row of the left operand is `taps` stretches of `depth` elements. Stretch t of row i starts
     * `skip` bytes after left[i * left_row + t]. */
    const char *const *left;
    ptrdiff_t left_row, skip, taps, depth;
    const char *right;
    ptrdiff_t right_row;
    char *sums;
    ptrdiff_t sums_row;
    int rows, bytes;
    /* Whether the chains continue from `sums`, or start from +0. */
    int resume;
    /* Where the strip's first row lies in the exit. An exit other than `sums` needs `bytes` to be a multiple of 32. */
    ptrdiff_t row;
    Exit exit;
    /* Memory that will be needed soon, and how much of it to fetch for each step of k. */
    const char *ahead;
    ptrdiff_t ahead_step;
} Strip;

typedef enum {
    DENSE,
    /* An element is four bytes along k, unsigned on the left and signed on the right. Sums are int32. */
    BYTES,
    SMALL_BYTES, /* No byte on the right is beyond 64 either way. */
    /* From here on each column is a channel of its own: a tap is `bytes` long, and `depth` is 1. */
    DEPTHWISE,
    /* Pools have no right operand. */
    WINDOW_SUM,
    WINDOW_MAX,
    STRIP_KINDS
} StripKind;

typedef struct {
    void (*multiply)(const Strip *strip);
    int rows; /* The most in one strip. */
} StripKernel;

typedef const StripKernel StripTable[STRIP_KINDS];

extern StripTable portable_f32_strips, avx2_f32_strips, avx512_f32_strips, neon_f32_strips;
extern StripTable portable_f64_strips, avx2_f64_strips, avx512_f64_strips, neon_f64_strips;
extern StripTable vnni_strips, i8mm_strips;

#endif
