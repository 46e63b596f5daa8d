#ifdef __aarch64__
#define FULL_REGISTERS
#include "neon.h"

#define REAL_BITS 64
#define KERNELS neon_f64_kernels
#include "table.h"

END_OF_TARGET
#else
#include "microkernels.h"

MicroKernelTable neon_f64_kernels = {{NULL, 0}};
#endif
