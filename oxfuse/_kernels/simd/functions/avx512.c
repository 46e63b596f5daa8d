#include "functions.h"

#ifdef __x86_64__
#include "avx512.h"

#define WITH_PAIRS
#define ROUTINES avx512_routines
#define POWERS avx512_powers
#include "routines.h"
#include "powers.h"

END_OF_TARGET
#else
const Routine avx512_routines[] = {{NULL, NULL}};
const Powers avx512_powers = NULL;
#endif
