/* Loops that make the byte codes of a quantized tensor, or read them. Each takes one row. */
#ifndef OXFUSE_CODES_H
#define OXFUSE_CODES_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    int has_scale;
    float scale, zero;
    const uint8_t *table; /* Of 256 entries, for look_up. */
} Coding;

typedef void (*CodeRoutine)(char *to, const char *from, ptrdiff_t count, const Coding *coding);

/* A null name ends the list. */
typedef struct {
    const char *name;
    CodeRoutine routine;
} NamedCodeRoutine;

extern const NamedCodeRoutine portable_code_routines[], avx2_code_routines[], avx512_code_routines[], neon_code_routines[];

#endif
