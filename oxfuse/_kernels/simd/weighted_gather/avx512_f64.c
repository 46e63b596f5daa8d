#ifdef __x86_64__
#include "avx512.h"

#define REAL_BITS 64
#define WEIGH avx512_f64_weigh
#include "sums.h"

END_OF_TARGET
#else
#include "taps.h"

const Weigh avx512_f64_weigh = NULL;
#endif
