#ifdef __aarch64__
#define FULL_REGISTERS
#include "neon.h"

#define REAL_BITS 32
#define STRIPS neon_f32_strips
#include "table.h"

END_OF_TARGET
#else
#include "strips.h"

StripTable neon_f32_strips = {{NULL, 0}};
#endif
