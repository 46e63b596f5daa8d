#include "portable.h"

#define REAL_BITS 32
#define LOOPS portable_f32_loops
#include "table.h"
