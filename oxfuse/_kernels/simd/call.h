/* How a vector loop is called: once for a block of rows and columns. */
#ifndef OXFUSE_CALL_H
#define OXFUSE_CALL_H

#include <stddef.h>

/* Element (i, j) is at data + i * row + j * step. Both strides are in bytes. */
typedef struct {
    char *data;
    ptrdiff_t row, step;
} Block;

typedef struct {
    ptrdiff_t rows, cols;
    Block result, operands[3];
} Call;

typedef void (*Loop)(const Call *call);

#endif
