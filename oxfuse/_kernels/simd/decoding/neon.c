#ifdef __aarch64__
#define FULL_REGISTERS
#include "neon.h"

#define FAST_FMA 1
#define DECODERS neon_decoders
#include "table.h"

END_OF_TARGET
#else
#include "decoding.h"

DecodingTable neon_decoders = {{{NULL}}};
#endif
