#ifdef __x86_64__
#include "avx2.h"

#define REAL_BITS 32
#define KERNELS avx2_f32_kernels
#include "table.h"

END_OF_TARGET
#else
#include "microkernels.h"

MicroKernelTable avx2_f32_kernels = {{NULL, 0}};
#endif
