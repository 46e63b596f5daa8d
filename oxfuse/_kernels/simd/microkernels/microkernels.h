/* The micro-kernels of GEMM, convolution and pooling (rules 2, 3 and 5), in the sense of BLIS (Van Zee and
 * van de Geijn, 2015). One call computes up to MR rows of one panel, a register tile at a time. */
#ifndef OXFUSE_MICROKERNELS_H
#define OXFUSE_MICROKERNELS_H

#include <stddef.h>

/* The width of the right operand's panels, on every instruction set. */
enum { PANEL_BYTES = 256 };

typedef enum PostOpKind { ADD, MULTIPLY, AT_LEAST, AT_MOST, INTEGER_ADD, INTEGER_SUBTRACT, TO_FLOAT } PostOpKind;

/* An elementwise operation on finished sums that are still in registers. Its other operand has dense rows,
 * and a bound is one number, repeated. */
typedef struct {
    PostOpKind kind;
    const char *data;
    ptrdiff_t row;
} PostOp;

/* How finished sums leave the registers. */
typedef struct {
    const PostOp *post_ops;
    int count;
    char *results;
    ptrdiff_t results_row;
} Store;

/* Strides are in bytes. Rows of `right` and `sums` are read and written in whole cache lines. */
typedef struct {
    /* A row of the left operand is `taps` pieces of `depth` elements. Piece t of row i starts
     * `skip` bytes after left[t * left_tap + i]. */
    const char *const *left;
    ptrdiff_t left_tap, skip, taps, depth;
    /* A TileUnit reads its copy of those rows instead. */
    const char *gathered;
    ptrdiff_t gathered_row;
    const char *right;
    ptrdiff_t right_row;
    char *sums;
    ptrdiff_t sums_row;
    int rows, bytes;
    /* Whether the chains continue from `sums`, or start from +0. */
    int resume;
    /* Where the first row lies in the store. A store to other than `sums` needs `bytes` to be a multiple of 32. */
    ptrdiff_t row;
    Store store;
    /* Memory that will be needed soon, and how much of it to fetch for each step of k. */
    const char *ahead;
    ptrdiff_t ahead_step;
} KernelArgs;

typedef enum KernelKind {
    DENSE,
    NARROW, /* The same, for floats whose rows of results have at most 16 bytes. */
    TALL,   /* The same, for at most 64 bytes. */
    TINY,   /* The same, for a left operand that may have subnormals. It has DENSE's `mr`. */
    /* An element is four bytes along k, unsigned on the left and signed on the right. Sums are int32. */
    BYTES,
    SMALL_BYTES, /* No byte on the right is beyond 64 either way. */
    /* From here on each column is a channel of its own: a tap is `bytes` long, and `depth` is 1. */
    DEPTHWISE,
    /* The same with int32 sums, of unsigned bytes times int32 weights that would fit int16. `bytes` and `skip`
     * still count as if the left operand were as wide as the sums. */
    DEPTHWISE_BYTES,
    /* Pools have no right operand. */
    SUM_POOL,
    MAX_POOL,
    KERNEL_KINDS
} KernelKind;

typedef struct {
    void (*run)(const KernelArgs *args);
    int mr; /* The most rows in one call. */
} MicroKernel;

typedef const MicroKernel MicroKernelTable[KERNEL_KINDS];

extern MicroKernelTable portable_f32_kernels, avx2_f32_kernels, avx512_f32_kernels, neon_f32_kernels;
extern MicroKernelTable portable_f64_kernels, avx2_f64_kernels, avx512_f64_kernels, neon_f64_kernels;
extern MicroKernelTable vnni_kernels, i8mm_kernels;

/* Multiplies BYTES in registers that hold whole tiles, which a thread has between `enter` and `leave`. */
typedef struct {
    MicroKernel kernel;
    void (*enter)(void);
    void (*leave)(void);
    /* Copies rows of `taps` pieces of `bytes` each, and fills each row's last cache line with zeros. The kernel
     * reads `mr` rows of the copy, however few it computes. */
    void (*gather)(char *to, ptrdiff_t to_row, const char *const *left, ptrdiff_t left_tap, ptrdiff_t rows,
                   ptrdiff_t taps, ptrdiff_t bytes);
} TileUnit;

extern const TileUnit amx_unit;

/* For integers of 1, 2, 4 and 8 bytes, on any instruction set. */
extern const MicroKernel integer_kernels[4];

#endif
