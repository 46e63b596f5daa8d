#ifdef __x86_64__
#include "avx2.h"

#define REAL_BITS 64
#define LOOPS avx2_f64_loops
#include "table.h"

END_OF_TARGET
#else
#include "loops.h"

const NamedLoop avx2_f64_loops[] = {{NULL, NULL}};
#endif
