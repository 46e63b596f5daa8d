#include "portable.h"

#define ROUTINES portable_matrix_routines
#include "routines.h"
