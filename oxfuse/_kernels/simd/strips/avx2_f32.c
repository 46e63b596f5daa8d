#ifdef __x86_64__
#include "avx2.h"

#define REAL_BITS 32
#define STRIPS avx2_f32_strips
#include "table.h"

END_OF_TARGET
#else
#include "strips.h"

StripTable avx2_f32_strips = {{NULL, 0}};
#endif
