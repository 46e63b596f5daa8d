#ifdef __x86_64__
#include "avx2.h"

#define REAL_BITS 64
#define WEIGH avx2_f64_weigh
#include "sums.h"

END_OF_TARGET
#else
#include "taps.h"

const Weigh avx2_f64_weigh = NULL;
#endif
