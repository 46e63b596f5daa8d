#include "portable.h"

#define REAL_BITS 32
#define KERNELS portable_f32_kernels
#include "table.h"
