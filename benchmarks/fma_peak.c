/* Independent fused multiply-adds on the widest vectors of the machine that compiles this. */
#if defined(__AVX512F__)
enum { BYTES = 64, CHAINS = 24 };
#elif defined(__AVX2__)
enum { BYTES = 32, CHAINS = 12 };
#else
enum { BYTES = 16, CHAINS = 24 };
#endif

typedef float vector __attribute__((vector_size(BYTES)));

volatile vector source, sink;

/* Returns the floating-point operations done. */
double multiply_adds(long steps) {
    vector a = source, b = source, sums[CHAINS];
    _Pragma("GCC unroll 32") for (int i = 0; i < CHAINS; i++) sums[i] = source;
    for (long step = 0; step < steps; step++)
        _Pragma("GCC unroll 32") for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * a + b;
    _Pragma("GCC unroll 32") for (int i = 0; i < CHAINS; i++) sink = sums[i];
    return 2.0 * steps * CHAINS * (BYTES / 4);
}
