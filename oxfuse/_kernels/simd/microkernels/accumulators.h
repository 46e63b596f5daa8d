/* A tile of sums in registers: adding to it, and storing it through the post-ops. */
#ifndef OXFUSE_ACCUMULATORS_H
#define OXFUSE_ACCUMULATORS_H

#include "real.h"
#include "microkernels.h"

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
INLINE const KernelArgs *afresh(const KernelArgs *args) {
    __asm__ volatile("" : "+r"(args));
    return args;
}

/* The tile starts `first` bytes into the panel. */
INLINE void store_tile(vreal sums[][WIDEST], const KernelArgs *args, int first, KernelKind kind, int rows, int vectors) {
    args = afresh(args);
    /* Only a vector of more than 32 bytes can reach past the end of a row, and there masks are free. */
    const int rest = (args->bytes - first - (vectors - 1) * VECTOR_BYTES) / 4, words = rest < LANES_F32 ? rest : LANES_F32;
#define MASKED (VECTOR_BYTES > 32 && v == vectors - 1)

    /* Adding +0 turns the -0 of an underflow into +0, and changes nothing else. */
    if (kind == DENSE || kind == DEPTHWISE) EACH_SUM sums[i][v] += (vreal){0};

    const int of_bytes = kind == BYTES || kind == SMALL_BYTES || kind == DEPTHWISE_BYTES;
    for (const PostOp *post_op = args->store.post_ops, *end = post_op + args->store.count; post_op < end; post_op++) {
        const ptrdiff_t row = post_op->row;
        const char *data = post_op->data + args->row * row + first;
#define APPLY(result)                                                                    \
    EACH_SUM {                                                                           \
        const char *from = data + i * row + v * VECTOR_BYTES;                            \
        vreal x = sums[i][v], y = MASKED ? (vreal)load_first(from, words) : load(from, LANES); \
        sums[i][v] = (vreal)(result);                                                    \
    }
        if (post_op->kind == ADD) APPLY(x + y)
        else if (post_op->kind == AT_LEAST) EACH_SUM sums[i][v] = larger(load(post_op->data, LANES), sums[i][v]);
        else if (post_op->kind == AT_MOST) EACH_SUM sums[i][v] = smaller(load(post_op->data, LANES), sums[i][v]);
        else if (post_op->kind == MULTIPLY) APPLY(x * y)
        else if (of_bytes && post_op->kind == INTEGER_ADD) APPLY((vi32)x + (vi32)y)
        else if (of_bytes && post_op->kind == INTEGER_SUBTRACT) APPLY((vi32)x - (vi32)y)
        else if (of_bytes) EACH_SUM sums[i][v] = (vreal)__builtin_convertvector((vi32)sums[i][v], vf32);
#undef APPLY
    }

    const ptrdiff_t row = args->store.results_row;
    char *results = args->store.results + args->row * row + first;
    EACH_SUM {
        char *to = results + i * row + v * VECTOR_BYTES;
        if (MASKED) store_first(to, (vi32)sums[i][v], words);
        else store(to, sums[i][v], LANES);
    }
#undef MASKED
}

#endif
