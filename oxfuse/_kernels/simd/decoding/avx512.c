#ifdef __x86_64__
#include "avx512.h"

#define FAST_FMA 1
#define DECODERS avx512_decoders
#include "table.h"

END_OF_TARGET
#else
#include "decoding.h"

DecodingTable avx512_decoders = {{{NULL}}};
#endif
