#include "portable.h"

#define ROUTINES portable_routines
#include "routines.h"
