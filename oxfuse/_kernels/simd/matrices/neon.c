#ifdef __aarch64__
#include "neon.h"

#define ROUTINES neon_matrix_routines
#include "routines.h"

END_OF_TARGET
#else
#include "matrices.h"

const Routines neon_matrix_routines = {0};
#endif
