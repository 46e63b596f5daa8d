#ifdef __aarch64__
#include "neon.h"

#define REAL_BITS 64
#define WEIGH neon_f64_weigh
#include "sums.h"

END_OF_TARGET
#else
#include "taps.h"

const Weigh neon_f64_weigh = NULL;
#endif
