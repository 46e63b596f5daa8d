/* Decodes weights that are kept narrow or block-quantized (rule 13). weights/encoded.py gives the layout. */
#ifndef OXFUSE_DECODING_H
#define OXFUSE_DECODING_H

#include <stddef.h>

/* A panel has this many columns, and k advances a group at a time. A block is a multiple of half a group. */
enum { PANEL_COLUMNS = 64, GROUP = 32, SUPERBLOCK = 256 };

typedef enum Form {
    SYMMETRIC,  /* (code - half its range) * scale */
    ZERO_POINT, /* (code - offset) * scale */
    MINIMUM,    /* code * scale + offset, where the product is exact */
    /* The first two, rounded to float16. */
    SYMMETRIC_TO_FLOAT16,
    ZERO_POINT_TO_FLOAT16,
    FLOAT16,
    BFLOAT16,
    FORMS
} Form;

/* A number for each block of each column. One of a single byte is a multiple of its superblock's float16. */
typedef struct {
    const char *values, *supers;
    int size;
} Factors;

typedef struct {
    const char *codes;
    Factors scales, offsets;
    ptrdiff_t block;
} EncodedPanel;

/* A few rows of a GEMM. Each row of `sums` has room for `cols` rounded up to a cache line. */
typedef struct {
    const float *const *left;
    int rows, cols;
    char *sums;
    ptrdiff_t sums_row;
} FewRows;

typedef void (*Multiply)(const EncodedPanel *panel, ptrdiff_t start, ptrdiff_t groups, const FewRows *few);

/* Multiplying in registers comes in three heights: 1, 4 and 8 rows. */
enum { HEIGHTS = 3 };

typedef struct {
    /* Writes `groups` groups of rows from row `start` on, as float32. */
    void (*decode)(const EncodedPanel *panel, ptrdiff_t start, ptrdiff_t groups, float *rows);
    /* One chain of rule 2 for each sum, over those rows. These may be missing. */
    Multiply multiply[HEIGHTS];
} DecodingKernels;

/* Quicker kernels for SYMMETRIC, where an instruction set has them, if every scale is a finite float16. They may
 * multiply by a zero of the other sign, which no sum shows. */
enum { FUSED = FORMS };

/* By the form, or FUSED, and the bits of a code. */
typedef const DecodingKernels DecodingTable[FUSED + 1][17];

extern DecodingTable portable_decoders, avx2_decoders, avx512_decoders, neon_decoders;

#endif
