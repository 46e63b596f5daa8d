#ifdef __aarch64__
#include "neon.h"

#define REAL_BITS 64
#define LOOPS neon_f64_loops
#include "table.h"

END_OF_TARGET
#else
#include "loops.h"

const NamedLoop neon_f64_loops[] = {{NULL, NULL}};
#endif
