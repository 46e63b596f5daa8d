#include "portable.h"

/* An emulated fused multiply-add takes so long that decoding in registers would gain nothing. */
#define FAST_FMA 0
#define DECODERS portable_decoders
#include "table.h"
