#ifdef __x86_64__
#include "avx512.h"

#define REAL_BITS 32
#define STRIPS avx512_f32_strips
#include "table.h"

END_OF_TARGET
#else
#include "strips.h"

StripTable avx512_f32_strips = {{NULL, 0}};
#endif
