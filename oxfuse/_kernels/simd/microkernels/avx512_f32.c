#ifdef __x86_64__
#include "avx512.h"

#define REAL_BITS 32
#define KERNELS avx512_f32_kernels
#include "table.h"

END_OF_TARGET
#else
#include "microkernels.h"

MicroKernelTable avx512_f32_kernels = {{NULL, 0}};
#endif
