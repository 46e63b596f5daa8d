#ifdef __aarch64__
#define FULL_REGISTERS
#define WITH_I8MM
#include "neon.h"

#define REAL_BITS 32
#define KERNELS i8mm_kernels
#include "table.h"

END_OF_TARGET
#else
#include "microkernels.h"

MicroKernelTable i8mm_kernels = {{NULL, 0}};
#endif
