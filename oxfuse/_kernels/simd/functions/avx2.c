#include "functions.h"

#ifdef __x86_64__
#include "avx2.h"

#define ROUTINES avx2_routines
#include "routines.h"

END_OF_TARGET
#else
const Routine avx2_routines[] = {{NULL, NULL}};
#endif
