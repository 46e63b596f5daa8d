#include "functions.h"

#ifdef __aarch64__
#include "neon.h"

#define ROUTINES neon_routines
#include "routines.h"

END_OF_TARGET
#else
const Routine neon_routines[] = {{NULL, NULL}};
#endif
