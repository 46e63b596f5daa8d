#include "portable.h"

#define REAL_BITS 32
#define STRIPS portable_f32_strips
#include "table.h"
