#include "functions.h"

#ifdef __aarch64__
#include "neon.h"

#define ROUTINES neon_routines
#define POWERS neon_powers
#include "routines.h"
#include "powers.h"
#include "scalars.h"

END_OF_TARGET
#else
const Routine neon_routines[] = {{NULL, NULL}};
const Powers neon_powers = NULL;
#endif
