#include "portable.h"

#define ROUTINES portable_routines
#define POWERS portable_powers
#include "routines.h"
#include "powers.h"
