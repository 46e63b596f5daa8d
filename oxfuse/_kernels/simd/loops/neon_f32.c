#ifdef __aarch64__
#include "neon.h"

#define REAL_BITS 32
#define LOOPS neon_f32_loops
#include "table.h"

END_OF_TARGET
#else
#include "loops.h"

const NamedLoop neon_f32_loops[] = {{NULL, NULL}};
#endif
