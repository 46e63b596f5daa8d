/* Loops that make the byte codes of a quantized tensor, or read them. Every operand has a step. */
#ifndef OXFUSE_CODES_H
#define OXFUSE_CODES_H

#include <stdint.h>

#include "call.h"

/* A code stands for (code - zero) * scale. */
typedef struct {
    float scale, zero;
} Affine;

typedef struct {
    int has_scale;
    Affine own;      /* Of the result, or else of the only operand. */
    Affine terms[2]; /* Of a sum's operands. */
    const uint8_t *table;
} Coding;

typedef void (*CodeRoutine)(const Call *call, const Coding *coding);

/* A null name ends the list. */
typedef struct {
    const char *name;
    CodeRoutine routine;
} NamedCodeRoutine;

extern const NamedCodeRoutine portable_code_routines[], avx2_code_routines[], avx512_code_routines[], neon_code_routines[];

#endif
