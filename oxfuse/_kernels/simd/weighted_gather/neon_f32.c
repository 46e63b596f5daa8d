#ifdef __aarch64__
#include "neon.h"

#define REAL_BITS 32
#define WEIGH neon_f32_weigh
#include "sums.h"

END_OF_TARGET
#else
#include "taps.h"

const Weigh neon_f32_weigh = NULL;
#endif
