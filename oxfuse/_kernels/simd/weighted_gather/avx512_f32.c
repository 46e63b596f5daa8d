#ifdef __x86_64__
#include "avx512.h"

#define REAL_BITS 32
#define WEIGH avx512_f32_weigh
#include "sums.h"

END_OF_TARGET
#else
#include "taps.h"

const Weigh avx512_f32_weigh = NULL;
#endif
