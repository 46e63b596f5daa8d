#include "portable.h"

#define REAL_BITS 32
#define WEIGH portable_f32_weigh
#include "sums.h"
