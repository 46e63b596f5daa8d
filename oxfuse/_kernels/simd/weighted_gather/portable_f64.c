#include "portable.h"

#define REAL_BITS 64
#define WEIGH portable_f64_weigh
#include "sums.h"
