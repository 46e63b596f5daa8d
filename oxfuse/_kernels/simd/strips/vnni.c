#ifdef __x86_64__
#define WITH_VNNI
#include "avx512.h"

#define REAL_BITS 32
#define STRIPS vnni_strips
#include "table.h"

END_OF_TARGET
#else
#include "strips.h"

StripTable vnni_strips = {{NULL, 0}};
#endif
