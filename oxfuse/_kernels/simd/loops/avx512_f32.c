#ifdef __x86_64__
#include "avx512.h"

#define REAL_BITS 32
#define LOOPS avx512_f32_loops
#include "table.h"

END_OF_TARGET
#else
#include "loops.h"

const NamedLoop avx512_f32_loops[] = {{NULL, NULL}};
#endif
