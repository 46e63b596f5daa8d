#ifdef __aarch64__
#define FULL_REGISTERS
#define WITH_I8MM
#include "neon.h"

#define REAL_BITS 32
#define STRIPS i8mm_strips
#include "table.h"

END_OF_TARGET
#else
#include "strips.h"

StripTable i8mm_strips = {{NULL, 0}};
#endif
