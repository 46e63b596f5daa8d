#include "functions.h"

#ifdef __x86_64__
#include "avx2.h"

#define ROUTINES avx2_routines
#define POWERS avx2_powers
#include "routines.h"
#include "powers.h"
#include "scalars.h"

END_OF_TARGET
#else
const Routine avx2_routines[] = {{NULL, NULL}};
const Powers avx2_powers = NULL;
#endif
