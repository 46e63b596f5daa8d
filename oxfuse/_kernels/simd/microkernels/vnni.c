#ifdef __x86_64__
#define WITH_VNNI
#include "avx512.h"

#define REAL_BITS 32
#define KERNELS vnni_kernels
#include "table.h"

END_OF_TARGET
#else
#include "microkernels.h"

MicroKernelTable vnni_kernels = {{NULL, 0}};
#endif
