#include "portable.h"

#define REAL_BITS 64
#define LOOPS portable_f64_loops
#include "table.h"
