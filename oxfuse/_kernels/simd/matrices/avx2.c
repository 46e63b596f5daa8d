#ifdef __x86_64__
#include "avx2.h"

#define ROUTINES avx2_matrix_routines
#include "routines.h"

END_OF_TARGET
#else
#include "matrices.h"

const Routines avx2_matrix_routines = {0};
#endif
