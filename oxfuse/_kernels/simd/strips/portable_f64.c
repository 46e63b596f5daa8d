#include "portable.h"

#define REAL_BITS 64
#define STRIPS portable_f64_strips
#include "table.h"
