#ifdef __x86_64__
#include "avx2.h"

#define FAST_FMA 1
#define DECODERS avx2_decoders
#include "table.h"

END_OF_TARGET
#else
#include "decoding.h"

DecodingTable avx2_decoders = {{{NULL}}};
#endif
