#include "portable.h"

#define REAL_BITS 64
#define KERNELS portable_f64_kernels
#include "table.h"
