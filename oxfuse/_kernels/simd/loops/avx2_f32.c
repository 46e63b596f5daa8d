#ifdef __x86_64__
#include "avx2.h"

#define REAL_BITS 32
#define LOOPS avx2_f32_loops
#include "table.h"

END_OF_TARGET
#else
#include "loops.h"

const NamedLoop avx2_f32_loops[] = {{NULL, NULL}};
#endif
