/* A tile of sums in registers: adding to it, and the way out. */
#ifndef OXFUSE_SUMS_H
#define OXFUSE_SUMS_H

#include "real.h"
#include "strips.h"

/* With few rows a tile grows wider, so that enough chains are in flight to hide the latency of one. */
enum { WIDEST = PANEL_BYTES / VECTOR_BYTES < 8 ? 4 : 8 };

/* x86 has three forms of this. Left to choose, GCC moves sums between registers and then spills them. */
INLINE vreal add_product(vreal a, vreal b, vreal sum) {
#if defined(__x86_64__) && VECTOR_BYTES >= 32
    if (SIZE == 4) __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    else __asm__("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return fused(a, b, sum);
#endif
}

#define EACH_SUM UNROLL for (int i = 0; i < rows; i++) UNROLL for (int v = 0; v < vectors; v++)

/* The same pointer. Otherwise the compiler works out every tile's addresses at once, and spills them. */
INLINE const Strip *afresh(const Strip *strip) {
    __asm__ volatile("" : "+r"(strip));
    return strip;
}

/* The tile starts `first` bytes into the strip. */
INLINE void leave(vreal sums[][WIDEST], const Strip *strip, int first, StripKind kind, int rows, int vectors) {
    strip = afresh(strip);
    /* Only a vector of more than 32 bytes can reach past the end of a row, and there masks are free. */
    const int rest = (strip->bytes - first - (vectors - 1) * VECTOR_BYTES) / 4, words = rest < LANES_F32 ? rest : LANES_F32;
#define MASKED (VECTOR_BYTES > 32 && v == vectors - 1)

    /* Adding +0 turns the -0 of an underflow into +0, and changes nothing else. */
    if (kind == DENSE || kind == DEPTHWISE) EACH_SUM sums[i][v] += (vreal){0};

    const int of_bytes = kind == BYTES || kind == SMALL_BYTES;
    for (const Touch *touch = strip->exit.touches, *end = touch + strip->exit.count; touch < end; touch++) {
        const ptrdiff_t row = touch->row;
        const char *data = touch->data + strip->row * row + first;
#define APPLY(result)                                                                    \
    EACH_SUM {                                                                           \
        const char *from = data + i * row + v * VECTOR_BYTES;                            \
        vreal x = sums[i][v], y = MASKED ? (vreal)load_first(from, words) : load(from, LANES); \
        sums[i][v] = (vreal)(result);                                                    \
    }
        if (touch->kind == ADD) APPLY(x + y)
        else if (touch->kind == AT_LEAST) EACH_SUM sums[i][v] = larger(load(touch->data, LANES), sums[i][v]);
        else if (touch->kind == AT_MOST) EACH_SUM sums[i][v] = smaller(load(touch->data, LANES), sums[i][v]);
        else if (touch->kind == MULTIPLY) APPLY(x * y)
        else if (of_bytes && touch->kind == INTEGER_SUBTRACT) APPLY((vi32)x - (vi32)y)
        else if (of_bytes) EACH_SUM sums[i][v] = (vreal)__builtin_convertvector((vi32)sums[i][v], vf32);
#undef APPLY
    }

    const ptrdiff_t row = strip->exit.results_row;
    char *results = strip->exit.results + strip->row * row + first;
    EACH_SUM {
        char *to = results + i * row + v * VECTOR_BYTES;
        if (MASKED) store_first(to, (vi32)sums[i][v], words);
        else store(to, sums[i][v], LANES);
    }
#undef MASKED
}

#endif
