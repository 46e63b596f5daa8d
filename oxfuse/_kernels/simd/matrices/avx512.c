#ifdef __x86_64__
#include "avx512.h"

#define ROUTINES avx512_matrix_routines
#include "routines.h"

END_OF_TARGET
#else
#include "matrices.h"

const Routines avx512_matrix_routines = {0};
#endif
